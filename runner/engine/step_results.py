"""A compiled call of several steps: what it gives, and how many steps to ask of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from runner.aliases import Array
from runner.hooks.running_mean import RunningMean

Means = dict[str, RunningMean]
Rates = Sequence[float] | Sequence[Sequence[float]]  # for each step its rate, or one for each named optimizer
Place = Literal["inputs", "targets", "sample weights", "output", "added loss", "loss"]
CALL_SECONDS = 0.2  # signals and the display wait for a call to end


@dataclass(frozen=True)
class EvaluationListener:
    """How the caller follows the scoring of a split. With `after_batch`, each batch is a call of its own."""

    interrupted: Callable[[], bool] = lambda: False
    before_batch: Callable[[], None] = lambda: None
    after_batch: Callable[[dict[str, float]], None] | None = None  # gets the metrics so far


@dataclass
class StepResults:
    """What each step of a call measured, with an entry per step in each array.

    A value is kept as its total and its weight, so that means can be exact.
    """

    rows: NDArray[np.float64]
    totals: dict[str, NDArray[np.float64]]
    weights: dict[str, NDArray[np.float64]]
    fetched: dict[str, NDArray[np.float64]] = field(default_factory=dict)  # asked for by hooks; not in the history
    arrays: dict[str, list[Array]] = field(default_factory=dict)
    finite: bool = True  # false if the last step left a non-finite loss or weight
    rates: list[float] | None = None  # set if the optimizer follows a schedule of its own
    epoch_ended: bool = False
    waited: float = 0.0  # seconds that the steps stood still for want of data

    def __len__(self) -> int:
        return len(self.rows)

    def values(self) -> dict[str, NDArray[np.float64]]:
        """Return each step's values, with NaN where a step gave one no weight."""
        with np.errstate(all="ignore"):
            return {name: total / self.weights[name] for name, total in self.totals.items()} | self.fetched

    def add_to(self, means: Means) -> None:
        """Add the steps to the running means."""
        for name, total in self.totals.items():
            means.setdefault(name, RunningMean()).add_totals(total, self.weights[name])


@dataclass
class Diagnosis:
    """What a second look at a step has found. Rows are positions in the split's arrays."""

    rows: list[int] | None = None  # None for a tf.data split
    bad_data: Place | None = None
    place: Place | None = None  # None if the step computed nothing but finite values before its update
    layer: str | None = None
    bad_positions: list[int] = field(default_factory=list)  # in the batch


class CallLength:
    """Keeps a call to about `CALL_SECONDS`.

    Results never depend on a call's length, so this may go by the clock.
    """

    def __init__(self, most: int) -> None:
        self.most = most
        self.steps = 1

    def update(self, steps: int, seconds: float) -> None:
        """Choose the next length from the time that a call of `steps` took."""
        self.steps = max(1, min(self.most, int(CALL_SECONDS * steps / max(seconds, 1e-9))))
