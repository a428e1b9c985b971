"""What counts as another model or other compile settings."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from runner.config.values import differences
from runner.script.description import describe_compile

gamma = 0  # a global that only shares its name with an attribute


class Focal(keras.Loss):
    def __init__(self, gamma):
        super().__init__()
        self.gamma = gamma

    def call(self, y, outputs):
        return keras.ops.abs(y - outputs) ** self.gamma


class WarmUp(keras.optimizers.schedules.LearningRateSchedule):
    def __init__(self, steps):
        self.steps = tf.cast(steps, tf.float32)

    def __call__(self, step):
        return tf.minimum(tf.cast(step, tf.float32) / self.steps, 1.0)


def weighted(weights):
    return lambda y, outputs: keras.ops.abs(y - outputs) * weights


def described(optimizer="sgd", loss="mse"):
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2)])
    model.compile(optimizer, loss)
    return describe_compile(model)


@pytest.mark.parametrize(
    ("key", "settings"),
    [
        ("loss.gamma", lambda n: {"loss": Focal(n)}),
        ("loss.gamma", lambda n: {"loss": Focal(np.array([1, n]))}),
        ("loss.code", lambda n: {"loss": weighted([1, n])}),
        ("loss.code", lambda n: {"loss": weighted(tf.constant([1.0, n]))}),
        ("optimizer.learning_rate.steps", lambda n: {"optimizer": keras.optimizers.Adam(WarmUp(n))}),
    ],
)
def test_a_setting_counts_also_where_get_config_leaves_it_out(key, settings):
    assert not differences(described(**settings(2)), described(**settings(2)))
    assert list(differences(described(**settings(2)), described(**settings(3)))) == [key]


def test_a_global_that_the_code_does_not_read_does_not_count(monkeypatch):
    before = described(loss=Focal(2))
    monkeypatch.setitem(globals(), "gamma", 1)
    assert described(loss=Focal(2)) == before
