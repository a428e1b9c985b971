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
from runner.data.sources.series.frequency import Frequency
from runner.data.sources.series.layout import Window
from runner.data.spec import Target
from runner.data.splits.lazy_rows import Windows

Blocks = list[Values]  # each of the shape [..., steps, channels], to be set side by side


@dataclass(frozen=True)
class SeriesEncoder:
    """How the columns and the time of each step become its channels."""

    window: Window
    frequency: Frequency
    cycles: tuple[int, ...]  # those of the calendar that training has seen twice
    targets: list[str]
    target: Target  # with the mean and the deviation of the training period
    past: list[StoredEncoder]
    known: list[StoredEncoder]

    def past_blocks(self, arrays: Mapping[str, Values], ops: ModuleType) -> Blocks:
        """Return the channels that count only up to the present."""
        values = self.target.standardised(ops.stack([arrays[name] for name in self.targets], axis=-1))
        is_gap = ops.isnan(values)
        return [ops.where(is_gap, 0.0, values), ops.logical_not(is_gap), *_apply(self.past, arrays, ops)]

    def known_blocks(self, arrays: Mapping[str, Values], ticks: Values, ops: ModuleType) -> Blocks:
        """Return the channels whose future is known."""
        waves = self.frequency.calendar(ticks, self.cycles, ops)
        return [*_apply(self.known, arrays, ops), *(ops.expand_dims(wave, -1) for wave in waves)]

    def encode(self, examples: SeriesExamples) -> Windows | Array:
        """Return the model's inputs: [windows, lookback + horizon, channels]."""
        windows = self._windows(examples.grid, examples.starts)
        if not examples.swapped:
            return windows
        column, others = examples.swapped
        inputs, own = np.asarray(windows), np.array(self.channels(examples.grid)) == column
        inputs[..., own] = np.asarray(self._windows(examples.grid, others))[..., own]
        return inputs

    def labels(self, examples: SeriesExamples) -> tuple[Windows, Windows]:
        """Return the standardised targets and their weights, which are 0 in a gap: [windows, horizon, targets]."""
        arrays = self._arrays(examples.grid, slice(None))
        values, weights = (each.astype(np.float32) for each in self.past_blocks(arrays, np)[:2])
        horizon = self.window.horizon
        return Windows(values, examples.starts, horizon), Windows(weights, examples.starts, horizon)

    def channels(self, grid: Grid) -> list[str | None]:
        """Return the column that each channel comes from, with None for the calendar."""
        arrays, features = self._arrays(grid, slice(1)), [*self.past, *self.known]
        others = [each.column for each in features for _ in range(_width(_apply([each], arrays, np)))]
        return [*self.targets * 2, *others, *[None] * len(self.frequency.calendar(np.zeros(1), self.cycles))]

    def _windows(self, grid: Grid, starts: Indices) -> Windows:
        lookback, horizon = self.window.lookback, self.window.horizon
        steps = slice(starts.min() - lookback, starts.max() + horizon)
        arrays = self._arrays(grid, steps)
        past = self.past_blocks(arrays, np)
        known = self.known_blocks(arrays, self.frequency.ticks(grid.times[steps]), np)
        channels = np.concatenate([*past, *known], axis=-1, dtype=np.float32)  # [steps, channels]
        future = (slice(lookback, None), slice(_width(past)))
        return Windows(channels, starts - starts.min(), lookback + horizon, hidden=future)

    def _arrays(self, grid: Grid, steps: slice) -> dict[str, Array]:
        values = grid.values[steps]
        arrays = {each.column: each.to_array(values[each.column]) for each in (*self.past, *self.known)}
        return arrays | {name: values[name].to_numpy() for name in self.targets}


def _apply(features: list[ColumnEncoder], arrays: Mapping[str, Values], ops: ModuleType) -> Blocks:
    return [block for feature in features for block in feature.encode(arrays[feature.column], ops)]


def _width(blocks: Blocks) -> int:
    return sum(block.shape[-1] for block in blocks)
