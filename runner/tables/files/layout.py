"""Finding the header among the first rows of a text file or a sheet."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from runner.aliases import Indices
from runner.tables.cells.text import MISSING_AMONG_NUMBERS
from runner.tables.options import ReadOptions, quote
from runner.tables.raw_table import column_key, usable_name

Row = tuple[int, list[str]]  # the line on which it starts, and its cells

_HEAD_ROWS = 50
_MOST_EXTRA_HEADERS = 2  # a survey's questions, and their internal names
_NUMERIC = re.compile(r"[-+]?[\d.,]*\d")
_DATE = re.compile(r"\d{1,4}[-/.]\d\d?[-/.]\d{1,4}([T ].*)?")
_VALUE = re.compile(r"(?i)\W*([a-z]{3} )?[\d.,]*\d.{0,5}|[-+]?inf(inity)?|true|false")  # also 12 EUR and 1e-5
_QUESTION = re.compile(r"(?s)\S+ \S+ .*\?")


@dataclass
class FirstRows:
    """The first rows that are neither blank nor skipped."""

    options: ReadOptions
    rows: list[Row] = field(default_factory=list)
    skipped: list[int] = field(default_factory=list)  # lines
    digests: list[str] = field(default_factory=list)  # of those rows

    @property
    def is_full(self) -> bool:
        return len(self.rows) == _HEAD_ROWS

    def extend(self, rows: Iterable[Row]) -> None:
        """Take rows until there are enough.

        What a run skipped is known in a new file by its text, since the same line may well hold data there.
        """
        asked = self.options.dialect.skip_rows
        known = self.options.conventions.skipped_rows if asked is None else ()
        for line, cells in rows:
            if line in (asked or ()) or (known and _digest(cells) in known):
                self.skipped.append(line)
                self.digests.append(_digest(cells))
            elif any(map(str.strip, cells)):
                self.rows.append((line, cells))
            if self.is_full:
                return


@dataclass(frozen=True)
class TableLayout:
    """The names of a table's columns, and which lines hold its data."""

    names: list[str]
    unnamed: frozenset[str]
    header_line: int | None
    first_line: int
    skipped: list[int]

    @property
    def has_header(self) -> bool:
        return self.header_line is not None

    def is_data(self, lines: Indices) -> NDArray[np.bool_]:
        return (lines >= self.first_line) & ~np.isin(lines, self.skipped)


def matching_names(cells: list[str], options: ReadOptions) -> int:
    """Return how many of the expected names a row holds."""
    return len(set(map(column_key, options.expected)) & set(map(column_key, cells)))


def find_layout(head: FirstRows, path: Path, options: ReadOptions, *, is_sheet: bool = False) -> TableLayout:
    """Tell the header from a title above it, and from a row of questions or units under it."""
    start, has_header = _find_start(head.rows, options)
    rows = head.rows[start:]
    line, header = rows[0]
    width = max(map(_extent, rows)) if is_sheet else len(header)
    given = [" ".join(cell.split()) for cell in ((header if has_header else []) + [""] * width)[:width]]
    longest = max(given, key=len)
    options.require_within("cell_length", len(longest), f"{path}:{line}: {quote(longest)} has too many characters")
    names = distinct_names(given, path, options)
    if not has_header and options.dialect.header is None and options.trained.header is None:
        options.report.note(f"{path.name} seems to have no header, so its columns are column_1 to column_{width}.")
    extra = _extra_headers(rows[1:], options) if has_header and options.rules.strict_layout else []
    for each in extra:
        options.report.note(f"{path.name}: skipped line {each}, which is a second header and holds no data.")
    unnamed = frozenset(name for name, cell in zip(names, given, strict=True) if has_header and not cell)
    skipped = [*head.skipped, *(options.dialect.skip_rows or ()), *extra]
    return TableLayout(names, unnamed, line if has_header else None, line + has_header, skipped)


def distinct_names(given: list[str], path: Path, options: ReadOptions) -> list[str]:
    """Name a nameless column by its position, and number the second column of one name: `score`, `score_2`."""
    wanted = [usable_name(name) or f"column_{position}" for position, name in enumerate(given, start=1)]
    taken, uses, names = set(map(column_key, wanted)), Counter[str](), []
    for name in wanted:
        uses[name] += 1
        if uses[name] == 1:
            names.append(name)
            continue
        while column_key(f"{name}_{uses[name]}") in taken:
            uses[name] += 1
        names.append(f"{name}_{uses[name]}")
        taken.add(column_key(names[-1]))
        options.report.note(f"{path.name}: another column called {quote(name)} is renamed to {quote(names[-1])}.")
    return names


def _digest(cells: list[str]) -> str:
    return hashlib.sha256("\n".join(filter(None, map(str.strip, cells))).encode()).hexdigest()[:16]


def _find_start(rows: list[Row], options: ReadOptions) -> tuple[int, bool]:
    """Return the index of the table's first row, and whether that is a header."""
    header, usual = options.dialect.header, _usual_width(rows)
    matches = [matching_names(cells, options) for _, cells in rows]
    named = max(range(len(rows)), key=lambda index: (matches[index], _filled(rows[index])))
    if matches[named] and header is not False and 2 * _filled(rows[named]) >= usual:
        return named, True
    start = next(index for index, row in enumerate(rows) if _filled(row) >= min(usual, max(2, 0.6 * usual)))
    if header is not None or options.trained.header is False:
        return start, bool(header)
    is_data = _has_numbers_like_the_next(rows[start:]) or (options.rules.strict_layout and _recurs(rows[start:]))
    return start, not is_data


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row[1])


def _extent(row: Row) -> int:
    return max(index + 1 for index, cell in enumerate(row[1]) if cell.strip())


def _usual_width(rows: list[Row]) -> int:
    return max(Counter(map(_filled, rows)).most_common(), key=lambda each: (each[1], each[0]))[0]


def _has_numbers_like_the_next(rows: list[Row]) -> bool:
    """Whether the first row has numbers, and has them wherever the second does."""
    first, *others = ([bool(_NUMERIC.fullmatch(cell.strip())) for cell in cells] for _, cells in rows[:2])
    return any(first) and all(
        is_number or not below for row in others for is_number, below in zip(first, row, strict=False)
    )


def _columns_under(row: Row, below: list[Row]) -> list[tuple[str, list[str]]]:
    """Return each filled cell of a row, with the filled cells under it."""
    columns = []
    for index, cell in enumerate(row[1]):
        under = (cells[index].strip() for _, cells in below if index < len(cells))
        columns.append((cell.strip(), [each for each in under if each and each.lower() not in MISSING_AMONG_NUMBERS]))
    return [(cell, under) for cell, under in columns if cell]


def _recurs(rows: list[Row]) -> bool:
    """Whether the first row is data by its text: its cells come again in their columns, or are dates over dates."""
    columns = _columns_under(rows[0], [row for row in rows[1:] if row[1] != rows[0][1]])
    if any(under and all(map(_NUMERIC.fullmatch, under)) and not _VALUE.fullmatch(cell) for cell, under in columns):
        return False
    if any(under and all(map(_DATE.fullmatch, [cell, *under])) for cell, under in columns):
        return True
    repeating = [cell in under for cell, under in columns if cell in under or len(set(under)) <= len(under) / 2]
    return 2 * sum(repeating) > len(repeating)


def _extra_headers(rows: list[Row], options: ReadOptions) -> list[int]:
    """Return the lines under the header that hold words over several columns of numbers, or questions."""
    marks = {mark.lower() for each in options.missing_marks().values() for mark in each} | set(MISSING_AMONG_NUMBERS)
    lines: list[int] = []
    for row in rows[:_MOST_EXTRA_HEADERS]:
        columns = [each for each in _columns_under(row, rows[_MOST_EXTRA_HEADERS:]) if each[0].lower() not in marks]
        if any(cell in under or _VALUE.fullmatch(cell) or _DATE.fullmatch(cell) for cell, under in columns):
            break
        if len({cell for cell, under in columns if _is_heading(cell, under)}) < 2:
            break
        lines.append(row[0])
    return lines


def _is_heading(cell: str, under: list[str]) -> bool:
    if len(under) < 3:
        return False
    if _QUESTION.fullmatch(cell):
        return not any(each.endswith("?") for each in under)
    return any(map(str.isalpha, cell)) and all(map(_NUMERIC.fullmatch, under))
