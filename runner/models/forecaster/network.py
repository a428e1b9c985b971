"""The global network, which learns from all series how to correct the smoothing and to weigh the other forecasts."""

from dataclasses import dataclass

from keras import layers, ops

from runner.aliases import Tensor
from runner.data.sources.series.layout import Layout
from runner.models.forecaster.corrections import from_zero
from runner.models.forecaster.history import History
from runner.models.forecaster.inputs import zeros_of

_BLOCKS, _DROPOUT = 2, 0.3
_KNOWN_CHANNELS = 4
_GAIN = 0.1  # so that the learning rate that suits the other members suits it too


@dataclass(frozen=True)
class WindowFeatures:
    """What the network sees of each window. Nothing in it depends on a series' size."""

    summary: Tensor  # [batch, targets, features]
    terms: Tensor  # [batch, targets, horizon, terms], in the history's unit

    @classmethod
    def of(cls, history: History) -> "WindowFeatures":
        """Describe a history twice: its shape by its deviation, and its changes by their usual size, often far less."""
        layout, level, scale, unit = history.layout, history.level, history.scale, history.unit
        seasons = [each for each in layout.seasons if 2 * each <= layout.lookback] or [1]
        recent = max(2 * layout.horizon, min(2 * layout.season, 48), 16)
        changes = [_squashed(history.changes(lag)[0][..., -recent:] / unit) for lag in sorted({1, *seasons})]
        forecast, zeros = history.smoothed, zeros_of(level, layout)
        others = [history.repeated(each) - forecast for each in seasons]
        sizes = [ops.log(unit / scale), ops.mean(history.observed, -1, keepdims=True)]
        sizes += [] if zeros is None else [ops.tanh(ops.log(ops.abs(level - zeros) / scale + 0.1) / 3)]
        shapes = [_squashed((each - level) / scale) for each in (history.filled[..., -8 * recent :], forecast)]
        summary = ops.concatenate([*shapes, *changes, *(_squashed(each / unit) for each in others), *sizes], -1)

        drifts = [history.repeated(each) - history.repeated(each, 2) for each in seasons]
        parts = ops.stop_gradient(history.parts.terms) * ops.expand_dims(scale / unit, -1)
        parts = parts / ops.sqrt(ops.mean(parts * parts, axis=2, keepdims=True) + 1)
        return cls(summary, ops.concatenate([ops.stack([each / unit for each in others + drifts], -1), parts], -1))


def correction(
    features: WindowFeatures,
    other: Tensor,
    known: Tensor | None,
    past: Tensor | None,
    layout: Layout,
    width: int,
    name: str,
) -> Tensor:
    """Return what to add to the smoothing. It, and the distance to the `other` forecast, are in the history's unit."""
    hidden = layers.Dense(width, name=f"{name}_window")(ops.concatenate([features.summary, _squashed(other)], -1))
    if known is not None:
        future = layers.Dense(_KNOWN_CHANNELS, name=f"{name}_channels")(known[:, layout.lookback - 1 :])
        hidden = hidden + ops.expand_dims(layers.Dense(width, name=f"{name}_known")(layers.Flatten()(future)), 1)
    if past is not None:
        hidden = hidden + ops.expand_dims(layers.Dense(width, name=f"{name}_past")(past), 1)
    hidden = ops.relu(hidden)
    for block in range(1, _BLOCKS + 1):
        hidden = hidden + layers.Dense(width, "relu", name=f"{name}_block_{block}")(layers.Dropout(_DROPOUT)(hidden))
    terms = ops.concatenate([features.terms, ops.expand_dims(other, -1)], -1)
    gates = ops.expand_dims(from_zero(hidden, terms.shape[-1], f"{name}_gates"), 2)
    return (from_zero(hidden, layout.horizon, f"{name}_steps") + ops.sum(terms * gates, -1)) * _GAIN


def _squashed(values: Tensor) -> Tensor:
    """Bring outliers in, and leave values up to about 2 nearly as they are."""
    return values / ops.sqrt(values * values / 16 + 1)
