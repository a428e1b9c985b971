"""All that follows from a window's values without any weight."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from keras import ops

from runner.aliases import Tensor
from runner.data.sources.series.layout import Layout
from runner.data.sources.series.smoothing import least_spread, smooth
from runner.models.forecaster.decomposition import Decomposition, decompose
from runner.models.forecaster.inputs import level_and_scale, zeros_of


@dataclass
class History:
    """Windows, [batch, targets, lookback]. Forecasts are [batch, targets, horizon], and sizes [batch, targets, 1]."""

    values: Tensor
    observed: Tensor
    layout: Layout
    copies: int = 1

    @classmethod
    def of(cls, values: Sequence[Tensor], observed: Tensor, layout: Layout) -> "History":
        """Take each twin's windows as further targets, so that the graph holds all this arithmetic only once."""
        if (copies := len(values)) == 1:
            return cls(values[0], observed, layout)
        layout = replace(layout, targets=copies * layout.targets, zeros=layout.zeros and layout.zeros * copies)
        return cls(ops.concatenate(values, 1), ops.concatenate([observed] * copies, 1), layout, copies)

    def of_twin(self, twin: int, result: Tensor) -> Tensor:
        """Return one twin's part of a result."""
        targets = self.layout.targets // self.copies
        return result if self.copies == 1 else result[:, twin * targets : (twin + 1) * targets]

    def __post_init__(self) -> None:
        self.level, self.scale = level_and_scale(self.values, self.observed, self.layout)

    @cached_property
    def parts(self) -> Decomposition:
        """The decomposition of the normalised windows."""
        window = (self.values - self.level) / self.scale * self.observed
        return decompose(window, self.observed, self.layout.season, self.layout.horizon)

    @cached_property
    def filled(self) -> Tensor:
        """The values, with their season in the gaps."""
        return ops.stop_gradient(self.parts.filled) * self.scale + self.level

    @cached_property
    def smoothed(self) -> Tensor:
        """The forecast of exponential smoothing."""
        layout, zeros = self.layout, zeros_of(self.level, self.layout)
        values, observed = (ops.reshape(each, (-1, layout.lookback)) for each in (self._fixed, self.observed))
        zeros = None if zeros is None else ops.reshape(zeros, (-1, 1))
        forecast = smooth(values, observed, zeros, layout.seasons, layout.horizon, ops).forecast
        return ops.reshape(forecast, (-1, layout.targets, layout.horizon))

    def repeated(self, season: int, seasons_ago: int = 1) -> Tensor:
        """Return the forecast that repeats the last season, or an earlier one."""
        steps = self.layout.lookback - season * seasons_ago + np.arange(self.layout.horizon, dtype="int32") % season
        return ops.take(self.filled, steps, axis=-1)

    def changes(self, lag: int) -> tuple[Tensor, Tensor]:
        """Return how the values differ from those `lag` steps before, or 0, and where both are there."""
        padding = [(0, 0), (0, 0), (lag, 0)]
        pairs = self.observed * ops.pad(self.observed, padding)[..., :-lag]
        return (self._fixed - ops.pad(self._fixed, padding)[..., :-lag]) * pairs, pairs

    @cached_property
    def unit(self) -> Tensor:
        """The usual error of repeating the last season, by which errors are measured as in MASE."""
        changes, pairs = self.changes(self.layout.season)
        total, count = (ops.sum(each, -1, keepdims=True) for each in (changes * changes, pairs))
        usual = ops.sqrt((total + self.scale * self.scale / (count + 1)) / (count + 1))  # with no pair, the deviation
        return usual + least_spread(self.level, self.observed, zeros_of(self.level, self.layout), ops)

    @cached_property
    def _fixed(self) -> Tensor:
        return ops.stop_gradient(self.values)
