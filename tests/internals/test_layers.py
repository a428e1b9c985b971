"""State that Keras keeps outside a model's variables, or makes late."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

import runner
from tests.helpers import assert_resumes_exactly, blobs, cli, resume, train, train_on, write

X, Y = blobs()
DATA = runner.Data(train=(X, Y), validation=(X, Y))


def normalized(adapted):
    def model(spec):
        layer = layers.Normalization()
        if adapted:
            layer.adapt(3 * X + 1)
        return keras.Sequential([keras.Input((5,)), layer, layers.Dense(3)])

    return model


def test_a_normalization_layer_from_init_from_trains_resumes_and_loads_with_its_statistics():
    first = train_on(DATA, normalized(True))
    settings = (f"training.init_from={first.path}", "optimizer.learning_rate=1e-9")
    second = assert_resumes_exactly(lambda **options: train_on(DATA, normalized(False), *settings, **options), 2)
    assert second.history[0]["val_loss"] == pytest.approx(first.best["value"], rel=1e-5)
    assert np.asarray(second.load_model().layers[0](3 * X + 1)).mean() == pytest.approx(0, abs=1e-5)


def test_adapting_a_layer_in_a_hook_is_refused():
    class Adapt(runner.Hook):
        def before_train(self, context):
            context.model.layers[0].adapt(X)

    with pytest.raises(runner.RunnerError, match="adapted a layer"):
        train_on(DATA, normalized(False), hooks=[Adapt()])


def test_a_vocabulary_that_comes_out_otherwise_is_refused():
    words = ["a", "b", "c"]

    def model(spec):
        lookup = layers.StringLookup(vocabulary=words, output_mode="one_hot")
        return keras.Sequential([keras.Input((1,), dtype="string"), lookup, layers.Flatten(), layers.Dense(3)])

    run = train_on(runner.Data(train=(np.array(words)[Y][:, None], Y)), model, pause_at_step=4)
    assert run.load_model("last").layers[0].get_vocabulary()[1:] == words
    words.reverse()
    for action in (lambda: resume(run), run.load_model):
        with pytest.raises(runner.RunnerError, match="vocabulary is not the one"):
            action()


@pytest.mark.filterwarnings("ignore:.*has unbuilt state")
def test_plain_variables_layers_for_training_alone_and_the_step_count_reach_evaluate():
    class Odd(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense, self.helper, self.shift = layers.Dense(3), layers.Dense(3), tf.Variable(0.0)

        def call(self, x, training=False):
            if training:
                self.shift.assign_add(0.1)
                return {"only": self.dense(x) + self.helper(x)}
            return {"only": self.dense(x + self.shift)}

        def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
            return super().compute_loss(x, y, y_pred["only"]) + tf.cast(self.optimizer.iterations, tf.float32)

    run = assert_resumes_exactly(lambda **options: train_on(DATA, Odd, **options), pause_at=2)
    assert float(run.load_model("last").shift) == pytest.approx(0.8)
    assert f'"loss": {run.best["value"]:.6f}'[:-2] in cli("evaluate", run.path, "--json").stdout


def test_a_model_with_a_fixed_batch_predicts_any_number_of_rows():
    fixed = lambda spec: keras.Sequential([keras.Input((5,), batch_size=20), layers.Dense(3)])  # noqa: E731
    run = train_on(DATA, fixed, "training.batch_size=20")
    np.save("new.npy", X[:47])
    predicted = [int(line[0]) for line in cli("predict", run.path, "new.npy").stdout.splitlines()[1:]]
    kernel, bias = run.load_model().get_weights()
    assert predicted == (X[:47] @ kernel + bias).argmax(1).tolist()


def test_init_from_a_table_with_other_categories_is_refused_unless_the_first_layer_is_skipped():
    def config(name, colours):
        write(name, "colour,y\n" + "".join(f"{colours[i % 3]},{i % 2}\n" for i in range(60)))
        return {"data": {"name": "table", "path": name, "target": "y"}, "model": "mlp", "training": {"epochs": 1}}

    start = f"training.init_from={train(config('a.csv', 'rgb')).path}"
    with pytest.raises(runner.ConfigError, match=r"other columns or categories.*List 'dense'"):
        train(config("b.csv", "xyz"), start)
    assert train(config("b.csv", "xyz"), start, "training.init_skip=dense").status == "completed"
