"""The rate of each optimizer at each step."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from runner.config.schema import Config, OptimizerChoice
from runner.engine.step_results import Rates
from runner.errors import dotted
from runner.training.rates.evaluation import make_schedule

if TYPE_CHECKING:
    from runner.rundir.training_stats import TrainingStats
    from runner.training.state import Progress, TrainState


class LearningRates:
    """Computes the rates of a resolved config's optimizers.

    `TrainingStats` owns the first one's. The others follow every change of its peak in proportion, so a cut reaches all
    of them, whoever makes it.
    """

    def __init__(self, config: Config) -> None:
        self._choices = config.optimizers
        self._names = config.optimizer_names[1:]  # of all but the first
        self.schedules = [make_schedule(choice) for choice in self._choices]
        self.first_peak = _peak(self._choices[0])

    @property
    def columns(self) -> list[str]:
        """The history's names for the rates of all optimizers but the first."""
        return [f"{name}_learning_rate" for name in self._names]

    def first_anchors(self) -> dict[str, tuple[float, float]]:
        """Return `Progress.rate_anchors` for a new run."""
        others = zip(self._names, self._choices[1:], strict=True)
        return {name: (_peak(choice), self.first_peak) for name, choice in others}

    def at(self, state: TrainState, step: int) -> list[float]:
        """Return each optimizer's rate for a step, counted from 0."""
        peaks = self._other_peaks(state.stats, state.progress)
        others = zip(peaks, self._choices[1:], self.schedules[1:], strict=True)
        floored = (max(choice.rate.min_learning_rate, peak * schedule(step)) for peak, choice, schedule in others)
        return [state.stats.rate_at(step), *floored]

    def for_call(self, state: TrainState, count: int) -> Rates:
        """Return what the engine takes for the next `count` steps."""
        steps = range(state.step, state.step + count)
        return [self.at(state, step) for step in steps] if self._names else list(map(state.stats.rate_at, steps))

    def apply_overrides(self, keys: Collection[str], stats: TrainingStats, progress: Progress) -> None:
        """Give each optimizer whose `learning_rate` is among the changed keys that rate, and keep the others' rates."""
        changed = [rate_key(choice) in keys for choice in self._choices]
        if not any(changed):
            return
        peaks: Sequence[float] = [stats.peak_rate, *self._other_peaks(stats, progress)]
        stats.peak_rate, *others = (
            self._peak_after_override(index, stats.global_step) if is_changed else peaks[index]
            for index, is_changed in enumerate(changed)
        )
        progress.rate_anchors = {name: (peak, stats.peak_rate) for name, peak in zip(self._names, others, strict=True)}

    def _peak_after_override(self, index: int, step: int) -> float:
        """Return the peak that makes a new rate that of the next step or, during a warm-up, that of its end."""
        choice = self._choices[index]
        if choice.schedule_gives_rate or step < choice.schedule.parameters["warmup_steps"]:
            return _peak(choice)
        return _peak(choice) / (self.schedules[index](step) or 1.0)

    def _other_peaks(self, stats: TrainingStats, progress: Progress) -> list[float]:
        anchors = (progress.rate_anchors[name] for name in self._names)
        return [own * (stats.peak_rate / first) if first else own for own, first in anchors]


def rate_key(choice: OptimizerChoice) -> str:
    """Return the dotted key of an optimizer's `learning_rate`."""
    return dotted((*choice.path, "learning_rate"))


def _peak(choice: OptimizerChoice) -> float:
    """Return what the schedule's value is multiplied by, before any cut."""
    return float(choice.rate.learning_rate or 1.0)
