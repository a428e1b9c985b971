"""What training adds to the decomposition. Each part starts at 0, so training starts from the classical forecast.

Each part's output has a gain that grows with the training windows. With few, the parts that have many weights hardly
move, and can't learn the windows by heart.
"""

import math
from dataclasses import dataclass

import keras
from keras import layers, ops

from runner.aliases import Tensor
from runner.data.sources.series.layout import Layout
from runner.models.forecaster.decomposition import Decomposition
from runner.models.forecaster.inputs import by_target

# The windows with which a part has half its gain.
_FOR_FEW_WEIGHTS, _FOR_MANY_WEIGHTS, _FOR_THE_NETWORK = 100, 2_000, 5_000
_FEW_WEIGHTS_GAIN = 3.0
_MOST_PAST_CHANNELS = 8


@dataclass(frozen=True)
class Corrections:
    """Makes the layers, whose names begin with `prefix`. All targets share the weights of their windows."""

    layout: Layout
    units: int
    prefix: str

    def past_features(self, past: Tensor) -> Tensor:
        """Return the columns that count up to the present as [batch, features]."""
        if self.layout.past > _MOST_PAST_CHANNELS:
            past = self._dense(past, _MOST_PAST_CHANNELS, "past_channels")
        return layers.Flatten()(past)

    def known_effect(self, known: Tensor) -> Tensor:
        """Return how far the known columns move each step: [batch, targets, lookback + horizon]."""
        return by_target(self._from_zero(known, self.layout.targets, "known_effect")) * self._few_weights_gain

    def past_effect(self, past: Tensor) -> Tensor:
        """Return how far the other columns move the forecast: [batch, targets, horizon]."""
        shape = (self.layout.targets, self.layout.horizon)
        lead = ops.reshape(self._from_zero(past, math.prod(shape), "past_effect"), (-1, *shape))
        return lead * (trust(self.layout.windows, _FOR_FEW_WEIGHTS) / math.sqrt(past.shape[-1]))

    def of(self, parts: Decomposition, known: Tensor | None, past: Tensor | None) -> Tensor:
        """Return what is added to the normalised classical forecast: [batch, targets, horizon]."""
        layout, units = self.layout, self.units
        mix = ops.squeeze(self._from_zero(parts.terms, 1, "mix"), -1) * self._few_weights_gain
        linear = self._from_zero(parts.filled, layout.horizon, "linear")
        total = mix + linear * (trust(layout.windows, _FOR_MANY_WEIGHTS) / math.sqrt(layout.lookback))
        if not units:
            return total
        shape = (layout.targets, layout.horizon, units)
        hidden = layers.EinsumDense("bthf,fu->bthu", shape, bias_axes="hu", name=f"{self.prefix}steps")(parts.terms)
        hidden = hidden + ops.expand_dims(self._dense(parts.filled, units, "window"), 2)
        if known is not None:
            hidden = hidden + ops.expand_dims(self._dense(known[:, layout.lookback :], units, "known"), 1)
        if past is not None:
            hidden = hidden + ops.reshape(self._dense(past, units, "past"), (-1, 1, 1, units))
        network = ops.squeeze(self._from_zero(ops.relu(hidden), 1, "network"), -1)
        return total + network * trust(layout.windows, _FOR_THE_NETWORK)

    @property
    def _few_weights_gain(self) -> float:
        return _FEW_WEIGHTS_GAIN * trust(self.layout.windows, _FOR_FEW_WEIGHTS)

    def _dense(self, x: Tensor, width: int, name: str) -> Tensor:
        return layers.Dense(width, use_bias=False, name=self.prefix + name)(x)

    def _from_zero(self, x: Tensor, width: int, name: str) -> Tensor:
        return from_zero(x, width, self.prefix + name)


def from_zero(x: Tensor, width: int, name: str) -> Tensor:
    """Apply a linear layer that gives 0 until it has trained."""
    layer = layers.Dense(width, use_bias=False, kernel_initializer="zeros", name=name)
    return ops.cast(layer(x), keras.config.floatx())


def trust(count: float, half: float) -> float:
    """Return a share that grows with a count of examples, and is a half at `half`."""
    return count / (count + half)
