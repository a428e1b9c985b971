import functools

import keras
import numpy as np
import pytest

import runner
from tests.helpers import assert_resumes_exactly, blobs, train_on

X, Y = blobs(32)
DATA = runner.Data(train=(X, Y), validation=(X, Y))  # one step an epoch
FACTORS = "optimizer.rate_factors={backbone/*: 0.1, backbone/inner/bias: 0}"


def nested(spec):
    """Keras leaves the name of such a backbone out of its variables' paths."""
    x, inputs = keras.Input((5,)), keras.Input((5,))
    backbone = keras.Model(x, keras.layers.Dense(4, "tanh", name="inner")(x), name="backbone")
    return keras.Model(inputs, keras.layers.Dense(3, name="head")(backbone(inputs)))


class Moves(runner.Hook):
    def before_train(self, context):
        self.start = context.model.get_weights()

    def after_epoch(self, context):
        self.moves = [new - old for new, old in zip(context.model.get_weights(), self.start, strict=True)]


@functools.cache
def moves(*overrides, **options):
    hook = Moves()
    train_on(DATA, nested, "training.epochs=1", "optimizer.learning_rate=0.1", *overrides, hooks=[hook], **options)
    return hook.moves


@pytest.mark.parametrize(
    ("settings", "distributed"),
    [
        (["optimizer={name: adamw, weight_decay: 2}"], False),
        (["optimizer={name: adamw, weight_decay: 2}"], True),
        (["optimizer={name: sgd, momentum: 0.9, weight_decay: 2}", "training.compile=xla"], False),
        (["optimizer=lamb", "training.dtype_policy=mixed_float16"], False),
    ],
)
@pytest.mark.slow
def test_the_update_and_the_weight_decay_are_scaled(settings, distributed):
    plain, scaled = moves(*settings), moves(*settings, FACTORS, distributed=distributed)
    for factor, ours, theirs in zip((0.1, 0, 1, 1), scaled, plain, strict=True):
        assert np.abs(theirs).max() > 1e-4
        np.testing.assert_allclose(ours, factor * theirs, atol=2e-6)


def test_it_resumes_exactly():
    settings = FACTORS, "training.batch_size=8", "optimizer.gradient_accumulation_steps=2"
    assert_resumes_exactly(lambda **options: train_on(DATA, nested, *settings, **options), 3)


@pytest.mark.parametrize(
    ("factors", "message"),
    [
        ("{backbon/*: 0.1}", r"no weight has such a path. Did you mean 'backbone/\*'"),
        ("{xyz: 0.1}", "The paths are backbone/inner/kernel, "),
        ("{head: 0.1, head/*: 2}", "a longer pattern"),
        ("{head: -1}", "greater than or equal to 0"),
    ],
)
def test_a_pattern_without_effect_is_refused(factors, message):
    with pytest.raises(runner.ConfigError, match=message):
        train_on(DATA, nested, f"optimizer.rate_factors={factors}")


def test_a_compiled_model_takes_factors_and_a_keras_schedule_from_the_config():
    def compiled(spec):
        model = nested(spec)
        model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        return model

    hook, schedule = Moves(), "{name: PiecewiseConstantDecay, boundaries: [5], values: [0.1, 0]}"
    train_on(DATA, compiled, "training.epochs=1", FACTORS, f"optimizer.schedule={schedule}", hooks=[hook])
    assert [np.abs(move).max() for move in hook.moves] == pytest.approx([0.01, 0, 0.1, 0.1], rel=1e-3)
