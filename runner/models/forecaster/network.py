"""The forecaster's learned parts. Each starts at 0, so training starts from the classical forecast.

Each part's output has a gain that grows with the training windows. With few, the parts that have many weights hardly
move, and can't learn the windows by heart. Only stock layers are used, so that an export loads without this package.
"""

import math

import keras
import numpy as np
from keras import layers, ops

from runner.aliases import Tensor
from runner.data.sources.series.layout import Layout
from runner.models.forecaster.decomposition import Decomposition, decompose, masked_mean

# The windows with which a part has half its gain.
_FOR_FEW_WEIGHTS, _FOR_MANY_WEIGHTS, _FOR_THE_NETWORK = 100, 2_000, 5_000
_FEW_WEIGHTS_GAIN = 3.0
_MOST_PAST_CHANNELS = 8
_LEAST_SCALE = 1e-5


def forecast(inputs: Tensor, layout: Layout, units: int) -> Tensor:
    """Return the standardised forecast, [batch, horizon, targets]. All targets share the weights of their windows."""
    lookback, targets = layout.lookback, layout.targets
    raw = _by_target(inputs[:, :lookback, :targets])  # [batch, targets, lookback]
    observed = _by_target(inputs[:, :lookback, targets : 2 * targets])
    # Other columns move one series by so much, and each of many series in proportion to its size.
    unit = _level_and_scale(raw, observed)[1] if layout.series > 1 else 1.0
    known = _centred(inputs[..., -layout.known :], lookback) if layout.known else None  # [batch, steps, known]
    past = _recent_past(inputs, layout) if layout.past else None  # [batch, features]

    # As in a regression with autocorrelated errors: take the known columns' effect out, forecast, and put it back.
    history, effect = raw, None
    if known is not None:
        effect = _by_target(_correction(known, targets, "known_effect")) * _few_weights_gain(layout) * unit
        history = raw - effect[..., :lookback]
    level, scale = _level_and_scale(history, observed)  # [batch, targets, 1]
    parts = decompose((history - level) / scale * observed, observed, layout.season, layout.horizon)
    outputs = (parts.forecast + _corrections(parts, known, past, layout, units)) * scale + level
    if effect is not None:
        outputs = outputs + effect[..., lookback:]
    if past is not None:
        lead = ops.reshape(_correction(past, targets * layout.horizon, "past_effect"), (-1, targets, layout.horizon))
        outputs = outputs + lead * (_trust(layout, _FOR_FEW_WEIGHTS) / math.sqrt(past.shape[-1])) * unit
    return _by_target(_above_floors(outputs, raw, layout))


def _corrections(parts: Decomposition, known: Tensor | None, past: Tensor | None, layout: Layout, units: int) -> Tensor:
    """Return what is added to the normalised classical forecast: [batch, targets, horizon]."""
    mix = ops.squeeze(_correction(parts.terms, 1, "mix"), -1) * _few_weights_gain(layout)
    linear = _correction(parts.filled, layout.horizon, "linear")
    total = mix + linear * (_trust(layout, _FOR_MANY_WEIGHTS) / math.sqrt(layout.lookback))
    if not units:
        return total
    shape = (layout.targets, layout.horizon, units)
    hidden = layers.EinsumDense("bthf,fu->bthu", shape, bias_axes="hu", name="steps")(parts.terms)
    hidden = hidden + ops.expand_dims(layers.Dense(units, use_bias=False, name="window")(parts.filled), 2)
    if known is not None:
        hidden = hidden + ops.expand_dims(
            layers.Dense(units, use_bias=False, name="known")(known[:, layout.lookback :]), 1
        )
    if past is not None:
        hidden = hidden + ops.reshape(layers.Dense(units, use_bias=False, name="past")(past), (-1, 1, 1, units))
    return total + ops.squeeze(_correction(ops.relu(hidden), 1, "network"), -1) * _trust(layout, _FOR_THE_NETWORK)


def _recent_past(inputs: Tensor, layout: Layout) -> Tensor:
    """Return the last steps of the columns that count up to the present, as [batch, features]."""
    first = 2 * layout.targets
    past = _centred(inputs[:, : layout.lookback, first : first + layout.past], layout.lookback)
    past = past[:, -min(layout.lookback, max(2 * layout.horizon, 8)) :]
    if layout.past > _MOST_PAST_CHANNELS:
        past = layers.Dense(_MOST_PAST_CHANNELS, use_bias=False, name="past_channels")(past)
    return layers.Flatten()(past)


def _above_floors(outputs: Tensor, history: Tensor, layout: Layout) -> Tensor:
    """Keep a target from going below 0 if it never did, in training or in this window."""
    if all(floor is None for floor in layout.floors):
        return outputs
    floors = np.array([[-1e30 if floor is None else floor] for floor in layout.floors], history.dtype)  # [targets, 1]
    margin = 1e-6 * np.abs(floors)  # for the rounding on the way back to the target's units
    holds = ops.min(history, -1, keepdims=True) >= floors - margin
    return ops.where(holds, ops.maximum(outputs, floors + margin), outputs)


def _level_and_scale(values: Tensor, observed: Tensor) -> tuple[Tensor, Tensor]:
    values = ops.stop_gradient(values)
    level = masked_mean(values, observed)
    return level, ops.sqrt(masked_mean(ops.square(values - level), observed)) + _LEAST_SCALE


def _centred(channels: Tensor, lookback: int) -> Tensor:
    """Subtract each channel's mean over the lookback, so that one that drifts stays in the range of training."""
    return channels - ops.mean(channels[:, :lookback], axis=1, keepdims=True)


def _by_target(values: Tensor) -> Tensor:
    """Turn [batch, steps, targets] into [batch, targets, steps], or back."""
    return ops.transpose(values, (0, 2, 1))


def _correction(x: Tensor, width: int, name: str) -> Tensor:
    return ops.cast(
        layers.Dense(width, use_bias=False, kernel_initializer="zeros", name=name)(x), keras.config.floatx()
    )


def _few_weights_gain(layout: Layout) -> float:
    return _FEW_WEIGHTS_GAIN * _trust(layout, _FOR_FEW_WEIGHTS)


def _trust(layout: Layout, windows: int) -> float:
    return layout.windows / (layout.windows + windows)
