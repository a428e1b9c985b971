"""The forecaster's inputs, taken apart."""

from dataclasses import dataclass

import numpy as np
from keras import ops

from runner.aliases import Tensor
from runner.data.sources.series.layout import Layout
from runner.models.forecaster.decomposition import masked_mean


@dataclass(frozen=True)
class WindowBatch:
    """A batch of windows."""

    values: Tensor  # [batch, targets, lookback]
    observed: Tensor  # likewise
    past: Tensor | None  # [batch, steps, channels]: the last steps of the columns that count up to the present
    known: Tensor | None  # [batch, lookback + horizon, channels]
    periods: Tensor | None  # [batch, 1, horizon]: each step's `Period`

    @classmethod
    def of(cls, inputs: Tensor, layout: Layout) -> "WindowBatch":
        """Split [batch, lookback + horizon, channels]."""
        lookback, targets = layout.lookback, layout.targets
        values, observed = (by_target(inputs[:, :lookback, at : at + targets]) for at in (0, targets))
        first, past, known = 2 * targets + layout.past, None, None
        if layout.past:
            past = _centred(inputs[:, :lookback, 2 * targets : first], lookback)
            past = past[:, -min(lookback, max(2 * layout.horizon, 8)) :]
        if layout.known:
            known = _centred(inputs[..., first : first + layout.known], lookback)
        return cls(values, observed, past, known, by_target(inputs[:, lookback:, -1:]) if layout.refits else None)


def level_and_scale(values: Tensor, observed: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
    """Return each window's mean and deviation, [batch, targets, 1]."""
    values = ops.stop_gradient(values)
    level = masked_mean(values, observed)
    return level, ops.sqrt(masked_mean(ops.square(values - level), observed)) + layout.least_scale


def zeros_of(level: Tensor, layout: Layout) -> Tensor | None:
    """Return what 0 is once standardised, in the shape of `level`, or None for logarithms."""
    return ops.zeros_like(level) + np.array(layout.zeros, level.dtype)[:, None] if layout.zeros else None


def by_target(values: Tensor) -> Tensor:
    """Turn [batch, steps, targets] into [batch, targets, steps], or back."""
    return ops.transpose(values, (0, 2, 1))


def _centred(channels: Tensor, lookback: int) -> Tensor:
    """Subtract each channel's mean over the lookback, so that one that drifts stays in the range of training."""
    return channels - ops.mean(channels[:, :lookback], axis=1, keepdims=True)
