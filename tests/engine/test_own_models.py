"""Users' models: what they override is honoured, and what can't be is refused."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers
from scipy import special

import runner
from tests.helpers import SMALL, assert_resumes_exactly, assert_same_run, blobs, resume, train, train_on

X, Y = blobs()
DATA = runner.Data(train=(X, Y), validation=(X, Y))
RANDOM = np.random.default_rng(0)
TOKENS = RANDOM.integers(1, 9, size=(96, 6)) * (np.arange(6) < RANDOM.integers(2, 7, size=(96, 1)))


def stack(*middle):
    return lambda spec: keras.Sequential([keras.Input(spec.input_shape), *(make() for make in middle), layers.Dense(3)])


def resumes_exactly(data, model, *overrides):
    return assert_resumes_exactly(lambda **options: train_on(data, model, *overrides, **options), pause_at=2)


class Plain(keras.Model):
    def __init__(self, spec: runner.DataSpec, **kwargs):
        super().__init__(**kwargs)
        self.dense = layers.Dense(spec.outputs)

    def call(self, x):
        return self.dense(x)


def test_dict_inputs_and_a_loss_for_each_output():
    def two_heads(spec):
        inputs = {name: keras.Input(shape, name=name) for name, shape in spec.input_shape.items()}
        both = layers.Concatenate()([inputs["a"], inputs["b"]])
        return keras.Model(inputs, {name: layers.Dense(width)(both) for name, width in spec.outputs.items()})

    x, y = {"a": X[:, :2], "b": X[:, 2:]}, {"kind": Y, "size": X.sum(1)}
    weights = {"size": RANDOM.random(len(X))}
    data = runner.Data(train=(x, y, weights), validation=(x, y, weights))
    run = resumes_exactly(data, two_heads, "training.loss={size: mae}", "training.loss_weights={size: 0.5}")
    outputs = run.load_model("last")(x)
    kind = -special.log_softmax(outputs["kind"], 1)[np.arange(len(Y)), Y].mean()
    size = np.average(np.abs(outputs["size"][:, 0] - y["size"]), weights=weights["size"])
    row = run.history[-1]
    assert [row["val_kind_loss"], row["val_size_loss"], row["val_loss"]] == pytest.approx(
        [kind, size, kind + size / 2], 1e-5
    )
    assert {"val_kind_accuracy", "val_size_r2"} <= row.keys()


def test_masked_positions_of_a_recurrent_attention_model_do_not_count():
    def tagger(spec):
        inputs = keras.Input(spec.input_shape, dtype=spec.input_dtype)
        recurrent = layers.LSTM(4, return_sequences=True, dropout=0.1)
        recurrent.supports_masking = True  # in Keras 3.16.0 it drops the mask otherwise
        x = recurrent(layers.Embedding(9, 4, mask_zero=True)(inputs))
        return keras.Model(inputs, layers.Dense(spec.outputs)(layers.MultiHeadAttention(1, 4, dropout=0.1)(x, x)))

    labels = TOKENS % 3
    run = resumes_exactly(runner.Data(train=(TOKENS, labels), validation=(TOKENS, labels)), tagger)
    logits = run.load_model("last")(TOKENS).numpy()
    losses = -np.take_along_axis(special.log_softmax(logits, -1), labels[..., None], -1)[..., 0]
    assert run.history[-1]["val_loss"] == pytest.approx(losses[TOKENS > 0].mean(), rel=1e-5)


def test_embeddings_under_plain_sgd_give_the_same_bits_each_time():
    tokens = RANDOM.integers(20, size=(1024, 64))
    data = runner.Data(train=(tokens, tokens[:, 0] % 3), validation=(tokens[:9], tokens[:9, 0] % 3))
    model = stack(lambda: layers.Embedding(20, 64), layers.GlobalAveragePooling1D)
    runs = [train_on(data, model, "optimizer=sgd", "training.batch_size=256") for _ in range(4)]
    assert len({run.stats["weights_sha256"] for run in runs}) == 1


def test_add_loss_counts_in_both_losses():
    class Surcharge(layers.Layer):
        def call(self, x):
            self.add_loss(100 + 0 * tf.reduce_sum(x))
            return x

    plain, charged = (
        train_on(DATA, stack()).history[0],
        train_on(DATA, lambda spec: _then(stack()(spec), Surcharge())).history[0],
    )
    assert [charged["loss"], charged["val_loss"]] == pytest.approx([plain["loss"] + 100, plain["val_loss"] + 100])


def _then(model, layer):
    return keras.Model(model.inputs[0], layer(model.outputs[0]))


def test_compute_loss_is_honoured_and_reaches_the_configured_loss():
    class Doubled(Plain):
        def __init__(self, spec):
            super().__init__(spec)
            self.single = keras.metrics.Mean(name="single")

        def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
            loss = super().compute_loss(x, y, y_pred, sample_weight, training)
            self.single.update_state(loss, sample_weight=tf.shape(x)[0])
            return 2 * loss

    row = resumes_exactly(DATA, Doubled).history[-1]
    assert [row["loss"], row["val_loss"]] == pytest.approx([2 * row["single"], 2 * row["val_single"]], rel=1e-5)


class Guide(Plain):
    """A train_step as Keras's guide writes it, with running means."""

    def train_step(self, data):
        x, y = data
        with tf.GradientTape() as tape:
            y_pred = self(x, training=True)
            loss = self.compute_loss(y=y, y_pred=y_pred)
        self.optimizer.apply(tape.gradient(loss, self.trainable_variables), self.trainable_variables)
        for metric in self.metrics:
            metric.update_state(loss) if metric.name == "loss" else metric.update_state(y, y_pred)
        return {metric.name: metric.result() for metric in self.metrics}


def test_a_train_step_like_keras_own_gives_the_history_of_ours():
    listed = "training.metrics=[accuracy, f1]"
    ours = train_on(DATA, lambda spec: Plain(spec), listed)
    runner.register_model("guide")(Guide)
    theirs = assert_resumes_exactly(lambda **options: train_on(DATA, "guide", listed, **options), pause_at=2)
    for one, other in zip(ours.history, theirs.history, strict=True):
        assert one | {"seconds": 0} == pytest.approx(other | {"seconds": 0}, rel=1e-5)


def test_a_models_own_metrics_keep_their_meaning_under_any_key():
    class Counting(Plain):
        def __init__(self, spec):
            super().__init__(spec)
            self.rows, self.scored = keras.metrics.Sum(name="seen"), keras.metrics.Mean(name="scored")

        def train_step(self, data):
            self.rows.update_state(tf.shape(data[0])[0])
            logs = super().train_step(data)
            return {"loss": logs["loss"], "count": self.rows.result(), "scored": self.scored.result()}

    weighted = ("training.class_weights={0: 9}", "optimizer.learning_rate=1e-9")
    row = train_on(DATA, Counting, *weighted).history[-1]
    assert (row["count"], "scored" in row) == (len(X), False)
    assert row["accuracy"] == pytest.approx(row["val_accuracy"])  # class weights count in the loss alone


def test_a_train_step_without_call_and_with_a_second_optimizer():
    class Pair(keras.Model):
        def __init__(self):
            super().__init__()
            self.first, self.second = (keras.Sequential([keras.Input((5,)), layers.Dense(1)]) for _ in range(2))
            self.other = keras.optimizers.Adam()
            self.calls = tf.Variable(0.0)

        def train_step(self, x):
            for part, optimizer in ((self.first, self.optimizer), (self.second, self.other)):
                with tf.GradientTape() as tape:
                    loss = tf.reduce_mean((part(x) - keras.random.normal((1,))) ** 2)
                optimizer.apply(tape.gradient(loss, part.trainable_weights), part.trainable_weights)
            return {"loss": loss, "calls": self.calls.assign_add(1)}

    run = resumes_exactly(runner.Data(train=(X,)), Pair, "data.validation_fraction=0", "data.test_fraction=0")
    assert run.history[1]["calls"] > 5


class Selfish(Plain):
    def train_step(self, data):
        with tf.GradientTape() as tape:
            losses = self.test_step(data)
        self.optimizer.apply(tape.gradient(losses["loss"], self.trainable_weights), self.trainable_weights)
        return losses

    def test_step(self, data):
        return {"loss": tf.reduce_mean(self(data[0]) ** 2)}


def compiled(spec):
    model = stack()(spec)
    model.compile("sgd", "mse")
    return model


class Idle(Selfish):
    def train_step(self, data):
        return self.test_step(data)


@pytest.mark.parametrize(
    ("model", "override", "message"),
    [
        (Selfish, "training.loss=mse", "never calls Keras's compute_loss"),
        (Selfish, "training.metrics=[f1]", "never calls compute_metrics"),
        (Selfish, "training.class_weights=balanced", "train_step doesn't use them"),
        (Guide, "training.class_weights=balanced", "train_step doesn't use them"),
        (Idle, "seed=0", "never applies self.optimizer"),
        (compiled, "optimizer=sgd", "compiles its model"),
        (lambda spec: "a model", "seed=0", "must give a keras.Model"),
        (lambda spec: _then(stack()(spec), layers.Softmax()), "seed=0", "ends in a softmax"),
        (lambda spec: _then(stack()(spec), layers.Softmax()), "training.compile=eager", "ends in a softmax"),
        (lambda spec: _then(stack()(spec), layers.Dense(4)), "seed=0", r"gives \(4,\) .* needs \(3,\)"),
        (stack(), "model.output=probabilities", "must end in a softmax"),
        (stack(), "data.task=custom", "training.loss"),
        (lambda spec: keras.Sequential([keras.Input((7,)), layers.Dense(3)]), "seed=0", "doesn't fit the data"),
    ],
)
def test_what_would_be_ignored_or_wrong_is_refused(model, override, message, tmp_path):
    with pytest.raises(runner.ConfigError, match=message):
        train_on(DATA, model, override)
    assert not list(tmp_path.iterdir())


def test_unresumable_randomness_is_reported_with_its_mend(capsys):
    class Noise(layers.Layer):
        def call(self, x):
            return x + tf.random.gamma(tf.shape(x), 1.0)

    run = train_on(DATA, stack(Noise))
    assert "keras.random.SeedGenerator" in capsys.readouterr().err
    assert "RandomGamma" in run.stats["inexact"][0]


def test_a_tf_random_generator_resumes_exactly_and_validation_leaves_it_alone():
    class Noise(layers.Layer):
        def __init__(self):
            super().__init__()
            self.generator = tf.random.Generator.from_seed(1)

        def compute_output_shape(self, shape):
            return shape

        def call(self, x):
            return x + self.generator.normal(tf.shape(x))

    run = resumes_exactly(DATA, stack(Noise))
    assert not run.stats["inexact"]
    often = train_on(DATA, stack(Noise), "training.validate_every_steps=1")
    assert often.stats["weights_sha256"] == run.stats["weights_sha256"]


def test_eager_mode_runs_a_model_that_cannot_be_traced():
    class Peeking(Plain):
        def call(self, x):
            return self.dense(x) * (1.0 if x.numpy().sum() > -1e9 else 0.0)

    assert resumes_exactly(DATA, Peeking, "training.compile=eager").status == "completed"


def test_auto_falls_back_to_graph_where_xla_cannot_compile():
    class InPython(layers.Layer):
        def compute_output_shape(self, shape):
            return shape

        def call(self, x):
            return tf.ensure_shape(tf.numpy_function(np.tanh, [x], tf.float32, stateful=False), x.shape)

    x, y = blobs(400)
    data, size = runner.Data(train=(x, y), validation=(X, Y)), "training.batch_size=2"
    assert train_on(data, stack(), size).stats["config"]["training"]["compile"] == "xla"
    assert train_on(data, stack(InPython), size).stats["config"]["training"]["compile"] == "graph"
    with pytest.raises(runner.ConfigError, match="XLA can't compile"):
        train_on(data, stack(InPython), "training.compile=xla")


def test_train_frozen_then_fine_tune_in_a_second_run():
    def body_and_head(spec, frozen: bool = True):
        body = keras.Sequential([layers.Dense(4), layers.BatchNormalization()], name="body")
        body.trainable = not frozen
        return keras.Sequential([keras.Input((5,)), body, layers.Dense(3, name="head")])

    class Start(runner.Hook):
        def before_train(self, context):
            self.weights = {weight.path: weight.numpy() for weight in context.model.weights}

    def changed(start, run):
        return {w.path.split("/")[-2] for w in run.load_model().weights if (w.numpy() != start.weights[w.path]).any()}

    before, after = Start(), Start()
    first = train_on(DATA, body_and_head, hooks=[before])
    assert changed(before, first) == {"head"}
    fine_tuning = (f"training.init_from={first.path}", "model.frozen=false", "seed=5")
    second = train_on(DATA, body_and_head, *fine_tuning, hooks=[after])
    assert not changed(after, first)
    assert changed(after, second) == {"dense", "batch_normalization", "head"}
    assert_same_run(resume(train_on(DATA, body_and_head, *fine_tuning, pause_at_step=2)), second)


def test_init_from_a_keras_file_refuses_a_mismatch_unless_it_is_skipped():
    source = keras.Sequential([keras.Input((64,)), layers.Dense(8), layers.Dense(2, name="output")])
    source.save("source.keras")
    with pytest.raises(runner.ConfigError, match=r"'output' has .*\(8, 10\).*init_skip"):
        train(SMALL, "training.init_from=source.keras")
    with pytest.raises(runner.ConfigError, match="Did you mean 'output'"):
        train(SMALL, "training.init_from=source.keras", "training.init_skip=outptu")
    run = train(SMALL, "training.init_from=source.keras", "training.init_skip=output", "optimizer.learning_rate=1e-9")
    np.testing.assert_allclose(run.load_model().get_weights()[0], source.get_weights()[0], atol=1e-6)


def test_the_dtype_policy_applies_to_the_model_and_not_to_the_process():
    model = train(SMALL, "training.dtype_policy=mixed_bfloat16").load_model()
    assert [layer.compute_dtype for layer in model.layers[-2:]] == ["bfloat16", "float32"]
    assert keras.config.dtype_policy().name == "float32"
