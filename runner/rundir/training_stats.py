"""The one owner of the best values, the learning rate and the step."""

import json
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

from runner.errors import RunnerError
from runner.rundir.atomic import write_atomically

FIELDS = ("best_validation_metric_value", "best_training_loss", "early_stopping_check", "global_step", "learning_rate")


@dataclass
class Plateau:
    """A best value, and how many validations in a row have not improved on it."""

    best: float | None = None
    waited: int = 0

    def update(self, value: float, mode: str, min_delta: float = 0.0) -> bool:
        """Take in a validation's value, and return whether it is better than the best by more than `min_delta`."""
        improved = is_better(value, self.best, mode, min_delta)
        self.best, self.waited = (float(value), 0) if improved else (self.best, self.waited + 1)
        return improved


def _constant(step: int) -> float:
    return 1.0


class TrainingStats:
    """What a run has reached so far.

    The arguments are hyperparameters: `save` leaves them out, and `load` keeps them.
    `schedule` maps a step, counted from 0, to the share of the peak rate that the step uses.
    """

    def __init__(
        self,
        learning_rate: float = 1e-3,
        *,
        mode: Literal["min", "max"] = "min",
        decay_factor: float = 0.96,
        min_learning_rate: float = 0.0,
        schedule: Callable[[int], float] = _constant,
    ) -> None:
        self.mode = mode
        self.decay_factor = decay_factor
        self.min_learning_rate = min_learning_rate
        self.schedule = schedule
        self.peak_rate = learning_rate  # the configured rate, times every decay so far
        self.best_validation_metric_value: float | None = None
        self.best_training_loss: float | None = None
        self.early_stopping_check = 0  # validations since the last improvement
        self.global_step = 0

    @property
    def learning_rate(self) -> float:
        """The rate of the next step."""
        return self.rate_at(self.global_step)

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self.peak_rate = rate / (self.schedule(self.global_step) or 1.0)

    def rate_at(self, step: int) -> float:
        """Return the rate of a step, counted from 0."""
        return max(self.min_learning_rate, self.peak_rate * self.schedule(step))

    def decay_learning_rate(self, factor: float | None = None) -> tuple[float, float]:
        """Multiply the rate, down to the floor at most. Returns the old and the new rate."""
        old = self.learning_rate
        self.peak_rate *= self.decay_factor if factor is None else factor
        return old, self.learning_rate

    def compare_training_loss(self, value: float) -> bool:
        """Keep the value if it is strictly the lowest so far, and say whether it was."""
        improved = is_better(value, self.best_training_loss, "min")
        if improved:
            self.best_training_loss = float(value)
        return improved

    def compare_validation_metric(self, value: float) -> bool:
        """Keep the value if it is strictly the best so far, and say whether it was."""
        plateau = Plateau(self.best_validation_metric_value, self.early_stopping_check)
        improved = plateau.update(value, self.mode)
        self.best_validation_metric_value, self.early_stopping_check = plateau.best, plateau.waited
        return improved

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TrainingStats) and vars(self) == vars(other)

    def state(self) -> dict[str, float | None]:
        """Return the best values, the step and the rate."""
        return {name: getattr(self, name) for name in FIELDS}

    def restore(self, state: Mapping[str, float | None]) -> None:
        """Take back what `state` gave."""
        for name in FIELDS:
            setattr(self, name, state[name])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the best values, the step and the rate as JSON."""
        text = json.dumps(self.state(), indent=2)
        write_atomically(Path(path), f"{text}\n".encode(), durable=False)

    def load(self, path: str | os.PathLike[str]) -> Self:
        """Read a file that `save` wrote, and return `self`. It is read as plain JSON, which runs no code."""
        try:
            saved = json.loads(Path(path).read_bytes())
            for name in FIELDS:
                if not isinstance(saved[name], int | float) and not (saved[name] is None and name.startswith("best")):
                    raise ValueError(f"{name} is not a number")
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise RunnerError(f"{path} holds no training statistics: {error}") from error
        self.restore(saved)
        return self


def is_better(value: float, best: float | None, mode: str, min_delta: float = 0.0) -> bool:
    """Whether a value is better than the best by more than `min_delta`. One that isn't finite never is."""
    if not math.isfinite(value):
        return False
    if best is None:
        return True
    return bool(value < best - min_delta if mode == "min" else value > best + min_delta)
