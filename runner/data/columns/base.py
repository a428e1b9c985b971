"""The `ColumnEncoder`: all that is known about one kind of column, from telling it to exporting it."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np
import polars as pl

from runner.aliases import Array, Tensor
from runner.data.columns.request import TableRequest
from runner.data.raw import Column
from runner.tables.cells.text import numeric_marks
from runner.tables.columns import Columns
from runner.tables.options import ReadOptions, Report
from runner.tables.settings import CellType, Rules

Values: TypeAlias = Any  # one for each row: a NumPy array or a Keras tensor, to match `ops`

TYPICAL_ROWS = 24
BINS = TYPICAL_ROWS + 2
ENOUGH_ROWS = 20  # to judge a column by
LEAST_NEW_ROWS = 10  # to speak of a column of new data as a whole


@dataclass(frozen=True)
class Seen:
    """What a column was like in the training split, to compare new rows with."""

    missing: float = 0.0  # the share of the rows
    rare: float = 0.0  # the share of the rows with a category that has no input
    low: float | None = None
    high: float | None = None
    rows: int = 0  # that the rest was measured on
    typical: tuple[float | None, ...] = ()  # a `sort_key` for each of the table's typical rows
    shares: tuple[float, ...] = ()  # of the rows in each of the `bins`


@dataclass
class Drift:
    """How one column of new rows differs from the training split, counted block by block."""

    rows: int = 0
    filled: int = 0
    outside: int = 0  # of the range, or of the known categories
    far: int = 0  # by more than the range is wide
    very_far: int = 0  # by over ten times that
    distance: float = 0.0  # of the farthest, in widths of the range
    examples: list[Any] = field(default_factory=list)
    binned: Array = field(default_factory=lambda: np.zeros(BINS, int))
    medians: list[float] = field(default_factory=list)  # of each block


def is_surprising(count: int, rows: int, seen: Seen) -> bool:
    """Whether so many rows with an unknown category would hardly be drawn from the source of the training rows."""
    from scipy.special import bdtrc

    usual = seen.rare and min(1.0, 1.2 * seen.rare + 2 / (seen.rows or math.inf))
    return bool(bdtrc(count - 1, rows, usual) < 0.01)


@dataclass(frozen=True)
class ColumnEncoder:
    """Turns one column of a table into a model's inputs, in training, in `predict` and in every export.

    A kind of column is a frozen dataclass under `register_column` that defines `encode`. All else is optional. Its
    fields are stored in the run as JSON, and need defaults.
    """

    kind: ClassVar[str]  # the name that it is registered by, for `data.columns`
    title: ClassVar[str] = ""  # of such columns, in a summary; by default, the kind
    cells: ClassVar[CellType] = "number"  # what the reader parses the cells as
    is_own_input: ClassVar[bool] = False  # the model takes `to_array` as it is, beside the vector of the others
    needs_declaring: ClassVar[bool] = False  # it is costly, so only `init` chooses it, and writes that down
    input_shape: ClassVar[tuple[int, ...]] = ()  # of one row in an export

    column: str
    seen: Seen = field(default=Seen(), kw_only=True)

    # Choosing, in the training file

    @classmethod
    def detect(cls, values: pl.Series, cells: CellType) -> bool:
        """Whether a column that reads as `cells` is of this kind. One that no kind claims has the kind `cells`."""
        return False

    @classmethod
    def start(cls, name: str, columns: Columns) -> tuple[Self, pl.Series]:
        """Return an unfitted encoder for a column of the training file, and the column's values."""
        return cls(name), columns.read(name, cls.cells)

    def looks_like_id(self, values: pl.Series, columns: Columns) -> str | None:
        """Return what the column looks like, if it only tells the rows apart."""
        return None

    def reason_to_leave_out(self, values: pl.Series, rules: Rules) -> str | None:
        """Return why nothing can be learned from the column, if so."""
        if values.head(100).n_unique() == 1 and values.n_unique() == 1:
            return "the same in every row" if values.count() else "empty"
        if rules.strict_layout and values.count() == 1 and len(values) >= ENOUGH_ROWS:
            return "empty but for one row"
        return None

    def note_doubts(self, values: pl.Series, columns: Columns) -> None:
        """Point out that the detected kind may be wrong."""

    def derived(self, columns: Columns) -> list["ColumnEncoder"]:
        """Return encoders for further inputs that the same cells hold, such as the currencies of amounts."""
        return []

    def configured(self, values: pl.Series, columns: Columns, request: TableRequest) -> Self:
        """Return this encoder with the config's settings for its column."""
        request.refuse_category_map(columns.table, self.column)
        return self

    # Reading and encoding

    @property
    def source(self) -> str:
        """The file's column that it reads, which is another one for a derived input."""
        return self.column

    def read(self, columns: Columns) -> pl.Series:
        """Return the column's values in any file: floats, or else text, with null where a cell is missing."""
        return columns.read(columns.table.find(self.column) or self.column, self.cells)

    def files(self, values: pl.Series) -> list[Path]:
        """Return the files that the cells stand for, so that a resume notices if one has changed."""
        return []

    def fit(self, values: pl.Series) -> Self:
        """Return an encoder that has learned from the training split's values."""
        return self

    def to_array(self, values: pl.Series) -> Array:
        """Return what `encode` takes. By default, floats with NaN where one is missing."""
        return values.to_numpy()

    def encode(self, values: Values, ops: ModuleType) -> list[Values]:
        """Return blocks of the shape [rows, inputs]. `ops` is NumPy, or keras.ops for an export."""
        raise NotImplementedError(f"{type(self).__name__} must define encode(values, ops).")

    def layout(self) -> object:
        """Return what its inputs stand for. `init_from` refuses a run where that differs."""
        return None

    # Checks and reports

    def comparable(self, values: pl.Series) -> pl.Series:
        """Return numbers that are equal where two cells mean the same, in any file."""
        return values if values.dtype.is_numeric() else values.cast(pl.String).str.to_lowercase().hash() / 2.0**64

    def as_column(self, values: pl.Series) -> Column:
        """Return the values for the baselines of `evaluate`. A missing category is one of its own."""
        filled = values if values.dtype.is_numeric() else values.cast(pl.String).fill_null("")
        return Column(self.cells, filled.to_numpy())

    def sort_keys(self, values: pl.Series) -> Array | None:
        """Return floats, with NaN for a missing cell, by which the column is summarised. None if it can't be."""
        return values.cast(pl.Float64).to_numpy() if values.dtype.is_numeric() else None

    def cell(self, key: float) -> float | str | None:
        """Return the value that has this sort key."""
        return key

    def bins(self, values: pl.Series) -> Array | None:
        """Return each row's bin, to compare new rows with training by. None if the column may move as it likes."""
        if (keys := self.sort_keys(values)) is None:
            return None
        edges = np.unique([each for each in self.seen.typical if each is not None])
        return np.where(np.isnan(keys), BINS - 1, np.searchsorted((edges[1:] + edges[:-1]) / 2, keys))

    def describe_shift(self, shares: Array, drift: Drift) -> str:
        """Say how new rows, with these shares in the bins, differ from training."""
        changes, known = shares - self.seen.shares, [each for each in self.seen.typical if each is not None]
        if abs(changes[-1]) >= np.abs(changes).sum() / 4 or not known or not drift.medians:
            return f"{shares[-1]:.0%} of the cells are empty, and in training {self.seen.shares[-1]:.0%} were"
        now, before = np.median(drift.medians), np.median(known)
        if np.abs(changes[:-1].cumsum()).max() < np.abs(changes).sum() / 3 or now == before:
            return f"the values are spread differently than in training, around a median of {now:.4g}"
        return f"the median is {now:.4g}, and in training it was about {before:.4g}. Check its unit"

    def count_drift(self, values: pl.Series, drift: Drift) -> None:
        """Count the values in a block of new rows that are unlike those in training."""

    def report_drift(self, drift: Drift, report: Report) -> None:
        """Say what `count_drift` has found, in a column that isn't empty."""

    # Exporting

    @property
    def input_dtype(self) -> str:
        """The type in which an export takes the column."""
        return "float64" if self.cells in ("number", "date") else "string"

    @property
    def served_dtype(self) -> str:
        """The type in which a SavedModel takes it."""
        return self.input_dtype

    def layers(self, x: Tensor, options: ReadOptions) -> Tensor:
        """Do in Keras what `read` and `to_array` do. By default, infinity and the user's marks become NaN."""
        return unmarked(x, numeric_marks(options.marks_of(self.column))) if self.input_dtype == "float64" else x

    @classmethod
    def keras_parsers(
        cls, encoders: Mapping[str, Self], inputs: Mapping[str, Tensor], options: ReadOptions
    ) -> dict[str, Tensor]:
        """Return what `layers` takes for all of a .keras file's inputs of this kind, by name, if not those inputs."""
        return {}

    def graph_parser(self, x: Tensor, options: ReadOptions) -> Tensor:
        """Return what `layers` takes in a SavedModel or an ONNX file, with operations of TensorFlow."""
        return x

    def examples(self) -> Sequence[str | float | None]:
        """Return values to check an export on: an ordinary one first, and then missing and unusual ones."""
        return [1.0, None, 0.0, 2.5, 300.0] if self.input_dtype == "float64" else ["a", None, "Zoë"]

    def as_input(self, values: pl.Series, options: ReadOptions) -> Array:
        """Return `examples` as an export takes them, with NaN or an empty text where one is missing."""
        return (values.fill_null("") if values.dtype == pl.String else values).to_numpy()

    def as_served(self, values: Array, options: ReadOptions) -> Array:
        """Return the result of `as_input` as a SavedModel takes it."""
        return values

    def marks(self, options: ReadOptions, usual: Iterable[str]) -> list[str]:
        """Return the texts that stand for a missing cell: the usual ones, and the user's."""
        return [*usual, *(mark.strip() for mark in options.marks_of(self.column))]


def unmarked(x: Tensor, marks: Iterable[float], offset: float | None = None) -> Tensor:
    """Return numbers plus any offset, with NaN in place of infinity and of marks such as -999."""
    from keras import ops

    zeros, is_missing = ops.zeros_like(ops.nan_to_num(x)), ops.isinf(x)
    for number in filter(math.isfinite, marks):
        is_missing = ops.logical_or(is_missing, ops.equal(x, zeros + number))
    if offset is not None:
        x += zeros + offset
    return ops.where(is_missing, zeros / zeros, x)  # NaN as a constant wouldn't be valid JSON
