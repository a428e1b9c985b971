"""The fitted step from a series' columns to the channels that `Layout` describes.

As for a table, the arithmetic is written once, against `ops`: NumPy, or keras.ops for an exported model.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from types import ModuleType

import numpy as np

from runner.aliases import Array, Indices
from runner.data.columns.base import ColumnEncoder, Values
from runner.data.columns.encoding import StoredEncoder
from runner.data.sources.series.examples import Grid, SeriesExamples
from runner.data.sources.series.layout import Period, Window
from runner.data.sources.series.times.calendars import Calendar
from runner.data.spec import Target
from runner.data.splits.lazy_rows import Windows

Blocks = list[Values]  # each of the shape [..., steps, channels], to be set side by side


@dataclass(frozen=True)
class SeriesEncoder:
    """How the columns and the time of each step become its channels."""

    window: Window
    calendar: Calendar
    cycles: tuple[int, ...]  # those of the calendar that training has seen twice
    targets: list[str]
    target: Target  # with the mean and the deviation of the training period
    past: list[StoredEncoder]
    known: list[StoredEncoder]
    ends: tuple[float, ...] = ()  # if the model refits, the last time of each `Period` but the future

    @property
    def waves(self) -> int:
        """The number of the calendar's channels."""
        return len(self.calendar.waves(np.zeros(1), self.cycles))

    def past_blocks(self, arrays: Mapping[str, Values], ops: ModuleType) -> Blocks:
        """Return the channels that count only up to the present."""
        values = self.target.standardised(ops.stack([arrays[name] for name in self.targets], axis=-1))
        is_gap = ops.isnan(values)
        return [ops.where(is_gap, 0.0, values), ops.logical_not(is_gap), *_apply(self.past, arrays, ops)]

    def known_blocks(self, arrays: Mapping[str, Values], ticks: Values, ops: ModuleType) -> Blocks:
        """Return the channels whose future is known. The ticks are on the local clock."""
        waves = self.calendar.waves(ticks, self.cycles, ops)
        return [*_apply(self.known, arrays, ops), *(ops.expand_dims(wave, -1) for wave in waves)]

    def encode(self, examples: SeriesExamples) -> Windows | Array:
        """Return the model's inputs: [windows, lookback + horizon, channels]."""
        windows = self._windows(examples, examples.starts)
        if not examples.swapped:
            return windows
        column, others = examples.swapped
        inputs, own = np.asarray(windows), np.array(self.channels(examples.grid)) == column
        inputs[..., own] = np.asarray(self._windows(examples, others))[..., own]
        return inputs

    def labels(self, examples: SeriesExamples) -> tuple[Windows, Windows]:
        """Return the standardised targets and their weights, which are 0 in a gap: [windows, horizon, targets]."""
        arrays = self._arrays(examples.grid, slice(None))
        values, weights = (each.astype(np.float32) for each in self.past_blocks(arrays, np)[:2])
        horizon = self.window.horizon
        return Windows(values, examples.starts, horizon), Windows(weights, examples.starts, horizon)

    def channels(self, grid: Grid) -> list[str | None]:
        """Return the column that each channel comes from, with None for the calendar and the period."""
        arrays, features = self._arrays(grid, slice(1)), [*self.past, *self.known]
        others = [each.column for each in features for _ in range(_width(_apply([each], arrays, np)))]
        return [*self.targets * 2, *others, *[None] * (self.waves + bool(self.ends))]

    def _windows(self, examples: SeriesExamples, starts: Indices) -> Windows:
        grid, lookback, horizon = examples.grid, self.window.lookback, self.window.horizon
        steps = slice(starts.min() - lookback, starts.max() + horizon)
        arrays = self._arrays(grid, steps)
        past = self.past_blocks(arrays, np)
        calendar = grid.timeline.calendar  # which may have a zone that the run's lacks
        known = self.known_blocks(arrays, calendar.ticks(calendar.clock(grid.times[steps])), np)
        if self.ends:
            known.append(
                np.where(examples.is_future, Period.FUTURE, np.searchsorted(self.ends, grid.times[steps]))[:, None]
            )
        channels = np.concatenate([*past, *known], axis=-1, dtype=np.float32)  # [steps, channels]
        future = (slice(lookback, None), slice(_width(past)))
        return Windows(channels, starts - starts.min(), lookback + horizon, hidden=future)

    def _arrays(self, grid: Grid, steps: slice) -> dict[str, Array]:
        arrays = {each.column: each.to_array(grid.inputs[each.column][steps]) for each in (*self.past, *self.known)}
        return arrays | dict(zip(self.targets, grid.targets[steps].T, strict=True))


def _apply(features: list[ColumnEncoder], arrays: Mapping[str, Values], ops: ModuleType) -> Blocks:
    return [block for feature in features for block in feature.encode(arrays[feature.column], ops)]


def _width(blocks: Blocks) -> int:
    return sum(block.shape[-1] for block in blocks)
