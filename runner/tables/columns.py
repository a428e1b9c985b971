"""Telling whether a column holds numbers, dates or categories, and reading it as that."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from runner.errors import DataError
from runner.tables.cells.categories import meaningful_signs, read_categories
from runner.tables.cells.dates import choose_first_year, dates_from_numbers, typed_seconds
from runner.tables.cells.notation import Notation, Parsed, text_cells
from runner.tables.cells.numbers import (
    CLOCK,
    DIGIT,
    has_percent_sign,
    is_plain,
    read_currencies,
    read_other_spellings,
)
from runner.tables.cells.prose import read_text
from runner.tables.cells.text import as_enum, by_distinct, is_missing_value, numeric_marks, sample, tidy, without_marks
from runner.tables.cells.zones import read_zones, typed_offsets, utc_offsets, written_offset
from runner.tables.options import ReadOptions, quote
from runner.tables.raw_table import MIXED, RawTable, as_text, column_key
from runner.tables.settings import CellType, TimeZone

_FEW_WORDS = 5
_FEW_TIMES = 20
_SUMMER_TIME = 3600
_BEYOND_A_NUMBER = r"[^-+0-9.,eE%() ]"
_GLANCE = 100  # cells: if none is of a kind, the column isn't
_PARSED: tuple[Parsed, ...] = ("number", "date")


@dataclass(frozen=True)
class Columns:
    """Reads the columns of a table, or of one block of it. What it finds out holds for the whole file."""

    table: RawTable
    options: ReadOptions
    notation: Notation
    first_years: dict[str, int] = field(default_factory=dict)  # of the columns with two-digit years, by their keys
    clocks: dict[str, TimeZone] = field(default_factory=dict)  # as in `Conventions`
    currencies: dict[str, list[str | None]] = field(default_factory=dict)
    infinite: dict[tuple[str, int], int] = field(default_factory=dict)  # cells, by column and block

    @classmethod
    def of(cls, table: RawTable, options: ReadOptions) -> "Columns":
        known = options.conventions
        return cls(table, options, Notation(options), dict(known.first_years), dict(known.clocks), {**known.currencies})

    def on(self, table: RawTable) -> "Columns":
        """Return the columns of other rows of the same file."""
        return replace(self, table=table)

    def infer(self, name: str) -> CellType:
        """Return a column's kind. One that is mostly numbers or dates is that, so that `read` reports a stray word."""
        cells = self.table.cells[name]
        if text_cells(cells) is None:
            if cells.dtype in (pl.Date, pl.Datetime):
                return "date"
            return "number" if cells.dtype.is_numeric() or cells.dtype.is_temporal() else "category"
        text = self._sample(name)
        if text.str.contains(r"^0[0-9]+$").sum() > 0.05 * len(text):  # codes, such as 007
            return "category"
        if is_plain(text) and text.str.contains(DIGIT).any():
            return "number"
        text = text.filter(~is_missing_value(text))
        if not text.str.contains(DIGIT).any():
            return "category"
        glance = text.gather_every(len(text) // _GLANCE + 1)
        for kind in _PARSED:
            if len(glance) < len(text) and len(self.notation.words(glance, kind)) == len(glance):
                continue
            words = self.notation.words(text, kind)
            if len(words) < len(text) / 2 and (words.n_unique() <= _FEW_WORDS or len(words) <= len(text) / 10):
                return kind
        is_clock = self.options.rules.more_notations and text.str.contains(CLOCK).all()
        return "number" if is_clock and text.n_unique() > _FEW_TIMES else "category"

    def words(self, name: str) -> tuple[pl.Series, int]:
        """Return the cells of a sample that are neither numbers nor missing, and how many of it are numbers."""
        text = self._sample(name)
        text = text.filter(~is_missing_value(text))
        words = self.notation.words(text, "number")
        return words, len(text) - len(words)

    def signs(self, name: str) -> tuple[str, ...]:
        """Return the marks, such as `-`, that are categories in this column and don't mean that a cell is missing."""
        return meaningful_signs(self._sample(name)) if self.options.rules.signs_as_categories else ()

    def read(self, name: str, kind: CellType, signs: Collection[str] = ()) -> pl.Series:
        """Return a column as an Enum for categories, strings for text, and floats otherwise. A missing cell is null."""
        cells = without_marks(self.table.cells[name], self.options.marks_of(name))
        if kind == "category":
            return read_categories(as_text(cells), signs)
        if kind == "text":
            return read_text(as_text(cells))
        plain = self._read_plain(cells) if kind == "number" else None
        values = self._read_floats(cells, kind) if plain is None else plain
        if values.has_nulls():
            raise self._unreadable(cells, values, kind)
        is_missing = ~values.is_finite()
        if is_missing.any():
            self.infinite[name, self.table.lines[-1]] = int(values.is_infinite().sum())
        if kind == "number" and (numbers := numeric_marks(self.options.marks_of(name))):
            is_missing |= values.is_in(numbers)
        values = (values.set(is_missing, None) if is_missing.any() else values).alias(name)
        if kind == "date" and self.options.rules.reads_zones:
            return self._on_one_clock(cells, values)
        if kind == "number" and self.options.rules.reads_currencies and (plain is None or self.currencies_of(name)):
            self._check_currencies(values)
        return values

    def read_target(self, name: str) -> pl.Series:
        """Return a column of numbers to predict. Amounts in several currencies have no common scale for an error."""
        values = self.read(name, "number")
        if len(found := self.currencies_of(name)) > 1:
            currencies = self.read_currency(values)
            row = (currencies.cast(pl.String) != currencies.drop_nulls()[0]).arg_true()[0]
            cause = f"{self.table.place(row)}: the target {quote(name)} has amounts in {' and in '.join(found[:3])}"
            raise DataError(f"{cause}. Convert them to one currency.")
        return values

    def currencies_of(self, name: str) -> list[str]:
        """Return the currencies of a column that has been read as numbers."""
        return list(filter(None, self.currencies.get(column_key(name), ())))

    def read_currency(self, amounts: pl.Series) -> pl.Series:
        """Return the currency of each of a column's `amounts`, as categories."""
        text = text_cells(self.table.cells[amounts.name])
        if text is None or not (text.str.contains(_BEYOND_A_NUMBER) & amounts.is_not_null()).any():
            return pl.Series(amounts.name, dtype=pl.Enum([])).clear(len(amounts))
        return as_enum(read_currencies(text).set(amounts.is_null(), None))

    def report_infinite(self) -> None:
        """Say how many cells of each column were infinite."""
        counts = Counter[str]()
        for (name, _), count in self.infinite.items():
            counts[name] += count
        for name, count in (+counts).items():
            cells = "1 cell is" if count == 1 else f"{count:,} cells are"
            self.options.report.warn(f"{self.table.path.name}: {cells} infinite in {quote(name)}, and read as missing.")

    def _sample(self, name: str) -> pl.Series:
        cells = without_marks(sample(self.table.cells[name]), self.options.marks_of(name))
        return tidy(as_text(cells)).drop_nulls()

    def _read_plain(self, cells: pl.Series) -> pl.Series | None:
        """Return numbers as `_read_floats` does, if a program wrote them all. Such a column needs no further look."""
        if cells.dtype != pl.String or not is_plain(cells.head(_GLANCE)):
            return None
        if not self.notation.decide(self.table, cells, "number"):
            return None
        values = cells.cast(pl.Float64, strict=False)
        return values.fill_null(np.nan) if values.null_count() == cells.null_count() else None

    def _read_floats(self, cells: pl.Series, kind: Parsed) -> pl.Series:
        """Return NaN where a cell is missing, and null where it is not of this kind."""
        text = text_cells(cells)
        if text is None:
            return typed_floats(cells, kind)
        way = self.notation.decide(self.table, text, kind)
        if kind == "number":
            values = self._on_one_scale(text, self.notation.read(text, kind, way))
        else:
            values = self.notation.read(text, kind, way, self._first_year(text))
        if values.has_nulls():
            values = values.fill_null(by_distinct(text, read_other_spellings if kind == "number" else _numbered_dates))
        if cells.dtype == MIXED:
            values = values.zip_with(text.is_not_null(), typed_floats(cells.struct.unnest().to_series(1), kind))
        return values

    def _first_year(self, text: pl.Series) -> int:
        if self.options.rules.first_year:
            return self.options.rules.first_year
        key = column_key(text.name)
        if key not in self.first_years and (year := choose_first_year(text.name, sample(text))):
            self.first_years[key] = year
            self.options.report.note(f"{text.name}: years of two digits are read as {year} to {year + 99}.")
        return self.first_years.get(key, 1950)

    def _on_one_scale(self, text: pl.Series, values: pl.Series) -> pl.Series:
        """Read 30 among percentages as 30%, but 0.3 as it is, with a warning."""
        few = sample(text)
        if is_plain(few) or not self.options.rules.percent_as_fraction:
            return values
        column = f"{self.table.path.name}: the column {quote(text.name)}"
        if not has_percent_sign(few).any():
            return values
        has_sign, counts = has_percent_sign(text), (values.is_finite() & (values != 0)).fill_null(False)
        signed, bare = (values.filter(counts & each).abs().to_numpy() for each in (has_sign, ~has_sign))
        if not len(signed) or not len(bare) or np.median(bare) < 10 * np.median(signed):
            return values
        self.options.report.warn(
            f"{column} has numbers without a % sign among percentages. They are read as if they had one."
        )
        return values.zip_with(has_sign, values / 100)

    def _check_currencies(self, amounts: pl.Series) -> None:
        """Note the training file's currencies, and refuse any other, of whose worth the run knows nothing."""
        key, currencies = column_key(amounts.name), self.read_currency(amounts)
        if not currencies.count() and len(self.currencies_of(amounts.name)) < 2:
            return
        found = currencies.filter(amounts.is_not_null()).unique(maintain_order=True).to_list()
        if self.options.is_training_file:
            self.currencies[key] = list(dict.fromkeys([*self.currencies.get(key, ()), *found]))
            return
        # Where training had bare numbers, they may be in any one currency.
        known = self.currencies.setdefault(key, currencies.drop_nulls().head(1).to_list())
        named = self.currencies_of(amounts.name)
        for currency in found:
            if currency not in known and (currency or len(named) > 1):
                row = (currencies.cast(pl.String).eq_missing(currency) & amounts.is_not_null()).arg_true()[0]
                cause = f"is in {currency}" if currency else "has no currency"
                fix = f"the run reads this column in {' or '.join(named)}. Write it so, converted if need be"
                raise DataError(f"{self._cell(amounts.name, row)} {cause}, but {fix}.")

    def _on_one_clock(self, cells: pl.Series, times: pl.Series) -> pl.Series:
        """Convert times to one zone. If those in training had none, nothing says which, and they stay as written."""
        key = column_key(cells.name)
        if key not in self.clocks and not self.options.is_training_file:
            return times
        offsets = self.utc_offsets(cells, times)
        if key not in self.clocks:
            if not offsets.count():
                return times
            known = offsets.drop_nulls()
            self.clocks[key] = TimeZone(known.mode().sort()[0], bool(np.ptp(known.to_numpy()) <= _SUMMER_TIME))
        clock, lacks_zone = self.clocks[key], offsets.is_null() & times.is_not_null()
        if lacks_zone.any() and not clock.is_only_one:
            cause = (
                f"{self._cell(cells.name, lacks_zone.arg_true()[0])} has no zone, and the column's times have several"
            )
            raise DataError(f"{cause}. Write its offset from UTC after the time, as in {written_offset(clock.offset)}.")
        return times + (clock.offset - offsets).fill_null(0)

    def utc_offsets(self, cells: pl.Series, times: pl.Series) -> pl.Series:
        """Return each time's offset from UTC, or null. A zone that isn't known will do only where it stands alone."""
        if isinstance(cells.dtype, pl.Datetime) and cells.dtype.time_zone:
            return typed_offsets(cells)
        text = text_cells(cells)
        zones = None if text is None else read_zones(text).set(times.is_null(), None)
        if zones is None or not zones.count():
            return times.clear(len(times))
        offsets = utc_offsets(zones, times)
        is_unknown = zones.is_not_null() & offsets.is_null()
        if is_unknown.any() and (zones.drop_nulls().n_unique() > 1 or column_key(cells.name) in self.clocks):
            cause = f"{self._cell(cells.name, is_unknown.arg_true()[0])} has a zone that is unknown or ambiguous"
            raise DataError(f"{cause}. Write its offset from UTC instead, as in +05:30.")
        return offsets

    def _cell(self, name: str, row: int) -> str:
        """Return a cell with its place, for a message."""
        cell = as_text(self.table.cells[name].slice(row, 1)).str.strip_chars()[0]
        return f"{self.table.place(row)}: {quote(cell)} in the column {quote(name)}"

    def _unreadable(self, cells: pl.Series, values: pl.Series, kind: Parsed) -> DataError:
        row, name = values.is_null().arg_true()[0], cells.name
        cell = as_text(cells.slice(row, 1)).str.strip_chars()
        subject = self._cell(name, row)
        if text_cells(cells) is not None and not len(self.notation.words(cell, kind)):
            return DataError(f"{subject} is not written like the column's other {kind}s. Correct or empty the cell.")
        mark = quote(cell[0]) if len(cell[0]) < 30 else "..."
        fixes = [f"If it stands for a missing value, set data.missing=[{mark}]."]
        if row < 2 or cell[0] == name:  # a second header, or that of a file which was appended
            fixes.append(f"If the row holds no data, set data.skip_rows=[{self.table.lines[row]}].")
        other = f", or set data.columns.{name}=category" if self.options.is_training_file else ""
        return DataError(f"{subject} is not a {kind}. {' '.join(fixes)} Otherwise correct the cell{other}.")


def _numbered_dates(text: pl.Series) -> pl.Series:
    return dates_from_numbers(text.str.strip_chars().str.replace(",", ".").cast(pl.Float64, strict=False))


def typed_floats(cells: pl.Series, kind: Parsed) -> pl.Series:
    """Return typed cells as floats, and times and durations as seconds: NaN if missing, null if of another kind."""
    values = pl.repeat(None, len(cells), dtype=pl.Float64, eager=True)
    if cells.dtype.is_numeric() or (cells.dtype == pl.Boolean and kind == "number"):
        values = cells.cast(pl.Float64) if kind == "number" else dates_from_numbers(cells.cast(pl.Float64))
    elif cells.dtype in (pl.Date, pl.Datetime) and kind == "date":
        values = typed_seconds(cells)
    elif cells.dtype in (pl.Time, pl.Duration) and kind == "number":
        values = (cells.cast(pl.Duration("ns")) if cells.dtype == pl.Time else cells).dt.total_seconds(fractional=True)
    return values.set(cells.is_null(), float("nan")) if cells.has_nulls() else values
