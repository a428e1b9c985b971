"""What `runner evaluate` finds, as plain values for the terminal, the page and JSON."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from runner.aliases import Array, JsonObject

if TYPE_CHECKING:
    from matplotlib.figure import Figure

CONFIDENCE = 0.95

Interval = tuple[float, float]
Verdict = Literal["better", "worse", "level"]  # a baseline against the model; level is within noise


@dataclass(frozen=True)
class Breakdown:
    """One target's results by class, label or value."""

    target: str
    guess: str  # what the constant baseline always says
    baseline: dict[str, float]
    columns: list[str]
    rows: dict[str, list[float]]
    confusion: Mapping[tuple[int, int], int] | None = None  # by actual and predicted class; absent pairs are 0


@dataclass(frozen=True)
class Baseline:
    """A simpler model's scores on the same rows."""

    name: str
    metrics: dict[str, float]
    verdicts: dict[str, Verdict]  # for the metrics that have an interval and a known direction


@dataclass(frozen=True)
class Importance:
    """How much a metric rises when one column is shuffled. The columns are in falling order."""

    metric: str
    rises: dict[str, float]
    spreads: dict[str, float]  # the standard deviation over the shuffles
    rows: int
    shuffles: int


@dataclass(frozen=True)
class Curve:
    """A line through points."""

    label: str
    x: Array
    y: Array
    area: float


@dataclass(frozen=True)
class ClassCurves:
    """How well a classifier ranks, and how far its probabilities can be trusted."""

    roc: list[Curve]
    precision_recall: list[Curve]
    selection: str  # which classes have curves, if not all
    stated: Array  # [bins], the mean probability in each bin
    observed: Array  # [bins], the share that came true
    observed_range: Array  # [2, bins]
    event: str  # what the probabilities are of
    decision: tuple[float, float, float] | None = None  # of two classes: false positive rate, recall and precision


@dataclass(frozen=True)
class Residuals:
    """A sample of one value's targets and predictions."""

    name: str
    actual: Array
    predicted: Array
    count: int  # before sampling


@dataclass(frozen=True)
class WorstRows:
    """The examples with the largest errors, as text."""

    titles: list[str]
    rows: list[list[str]]
    findings: int  # how many of the columns are ours; the user's own follow
    pictures: Sequence[Array] = ()  # for each row, [height, width, channels] of bytes


@dataclass(frozen=True)
class Group:
    """The scores of the rows that share a value or a range of one column."""

    rows: int
    metrics: dict[str, float]


@dataclass(frozen=True)
class WeakGroup:
    """Rows on which the model errs more than on the rest."""

    column: str
    label: str
    rows: int
    error: float  # the mean log loss, or the mean absolute error
    ratio: float  # to that of all the rows


@dataclass(frozen=True)
class Dependence:
    """The mean prediction, with one column set to each of some values."""

    column: str
    labels: list[str]
    positions: Array | None  # if the values are numbers
    lines: dict[str, Array]  # by class or value
    is_probability: bool


@dataclass(frozen=True)
class Diagnostics:
    """What the page shows of one target beyond its breakdown."""

    curves: ClassCurves | None
    residuals: list[Residuals]
    worst: WorstRows


@dataclass(frozen=True)
class Reply:
    """What a language model says to a question, beside what the data does."""

    question: str
    expected: str
    tuned: str
    untuned: str = ""


@dataclass(frozen=True)
class Evaluation:
    """A model's scores on some data."""

    run: str
    data: str
    weights: str  # which ones, such as "at step 40"
    examples: int | None
    metrics: dict[str, float]
    breakdowns: list[Breakdown]
    intervals: dict[str, Interval] | None = None  # None, like the next two, if not asked for
    baselines: list[Baseline] | None = None
    importance: Importance | None = None
    diagnostics: Mapping[str, Diagnostics] = field(default_factory=dict)  # by target
    plots: Mapping[str, Callable[[], Figure]] = field(default_factory=dict)  # the preprocessor's own, by title
    caveats: Sequence[str] = ()
    replies: Sequence[Reply] = ()
    by: tuple[str, dict[str, Group]] | None = None  # a column, and its groups
    weak_groups: Sequence[WeakGroup] | None = None
    dependences: Sequence[Dependence] = ()

    def to_json(self, with_intervals: bool, with_baselines: bool) -> JsonObject:
        """Return the metrics by name, and beside them what else was asked for."""
        found: JsonObject = dict(self.metrics)
        if with_intervals:
            found["intervals"] = {name: list(each) for name, each in (self.intervals or {}).items()}
        if with_baselines:
            found["baselines"] = {each.name: each.metrics for each in self.baselines or ()}
        if self.importance:
            found["importance"] = self.importance.rises
        if self.by:
            found["by"] = {name: {"rows": each.rows, **each.metrics} for name, each in self.by[1].items()}
        return found
