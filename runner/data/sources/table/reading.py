"""A file as named columns of text, with the title, blank rows and totals that people add taken out."""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import polars as pl

from runner.data.sources.table.dialect import Dialect
from runner.data.sources.table.formats import Grid, Records, Row, open_table
from runner.errors import DataError

_HEAD_ROWS = 50
_CHUNK_ROWS = 50_000
_NUMERIC = re.compile(r"[-+]?[\d.,]*\d")
_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    path: Path
    cells: pl.DataFrame  # all text, without the spaces around it; null where empty
    lines: pl.Series
    dialect: Dialect  # with the header and the delimiter as found
    unit: str = "line"
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return self.cells.height

    def place(self, row: int) -> str:
        return f"{self.path}:{self.lines[row]}" if self.unit == "line" else f"{self.path}, row {self.lines[row]}"

    def find(self, name: str) -> str | None:
        """The column of that name, in whatever letter case and spacing."""
        alike = [column for column in self.cells.columns if column_key(column) == column_key(name)]
        return name if name in alike else next(iter(alike), None)

    def where(self, kept: pl.Series) -> "Table":
        return replace(self, cells=self.cells.filter(kept), lines=self.lines.filter(kept))


def column_key(name: str) -> str:
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", name).casefold())


def read_table(path: Path, dialect: Dialect, expected: Collection[str]) -> Table:
    """`expected` are names that the header should have, which tells it from a title, and one sheet from another."""
    content = open_table(path, dialect)
    if isinstance(content, Records):
        lines = pl.Series(content.lines or range(1, content.cells.height + 1), dtype=pl.Int64)
        table = Table(path, content.cells, lines, replace(dialect, header=True), "line" if content.lines else "row")
    else:
        table = _from_grids(path, content, dialect, {column_key(name) for name in expected})
    if not len(table):
        raise DataError(f"{path} has no rows of data.")
    tidy = pl.all().str.strip_chars().str.normalize("NFC").replace("", None)
    return _without_total(replace(table, cells=table.cells.select(tidy)))


def _from_grids(path: Path, grids: Sequence[Grid], dialect: Dialect, expected: set[str]) -> Table:
    def head_of(grid: Grid) -> list[Row]:
        grid.rows = (row for row in grid.rows if any(map(str.strip, row[1])))
        return list(itertools.islice(grid.rows, _HEAD_ROWS))

    def matches(row: Row) -> int:
        return len(expected & set(map(column_key, row[1])))

    heads = [(grid, head) for grid in grids if (head := head_of(grid))]
    if not heads:
        raise DataError(f"{path} is empty.")
    grid, head = max(heads, key=lambda each: (max(map(matches, each[1])), len(each[1]) > 2))
    named = max(head, key=lambda row: (matches(row), _filled(row)))
    is_named = matches(named) > 0 and dialect.header is not False and 2 * _filled(named) >= _usual_width(head)
    start = head.index(named) if is_named else _first_full_row(head)
    has_header = dialect.header if dialect.header is not None else is_named or not _looks_like_data(head[start:])
    width = max(map(_extent, head[start:])) if grid.delimiter is None else len(head[start][1])
    names = _names(head[start] if has_header else (0, []), width, path)
    body = _checked(itertools.chain(head[start + has_header :], grid.rows), len(names), path)
    chunks = iter(lambda: list(itertools.islice(body, _CHUNK_ROWS)), [])
    frames = [(_frame(chunk, names), pl.Series([line for line, _ in chunk])) for chunk in chunks]
    cells, lines = zip(*frames or [(_frame([], names), pl.Series([], dtype=pl.Int64))], strict=True)
    found = replace(dialect, header=has_header, delimiter=grid.delimiter, sheet=grid.sheet)
    notes = [f"{path.name}: reading the sheet {grid.sheet!r}; data.sheet chooses another."] * (len(heads) > 1)
    if not has_header and dialect.header is None:
        notes.append(f"{path.name} seems to have no header, so its columns are column_1 to column_{len(names)}.")
    return Table(path, pl.concat(cells), pl.concat(lines), found, "line" if grid.delimiter else "row", notes)


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row[1])


def _extent(row: Row) -> int:
    return max(index + 1 for index, cell in enumerate(row[1]) if cell.strip())


def _usual_width(head: list[Row]) -> int:
    return max(Counter(map(_filled, head)).most_common(), key=lambda each: (each[1], each[0]))[0]


def _first_full_row(head: list[Row]) -> int:
    usual = _usual_width(head)
    return next(i for i, row in enumerate(head) if _filled(row) >= min(usual, max(2, 0.6 * usual)))


def _looks_like_data(rows: list[Row]) -> bool:
    """Whether the first row has numbers in just the columns where the next has."""
    first, *others = ([bool(_NUMERIC.fullmatch(cell.strip())) for cell in cells] for _, cells in rows[:2])
    return any(first) and all(
        is_number or not below for row in others for is_number, below in zip(first, row, strict=False)
    )


def _names(header: Row, width: int, path: Path) -> list[str]:
    line, cells = header
    names = [" ".join(cell.split()) or f"column_{n}" for n, cell in enumerate((cells + [""] * width)[:width], start=1)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise DataError(f"{path}:{line}: two columns are called {repeated[0]!r}. Rename one.")
    return names


def _checked(rows: Iterator[Row], width: int, path: Path) -> Iterator[Row]:
    for row in rows:
        line, cells = row
        if len(cells) == width:
            yield row
        elif len(cells) > width >= _extent(row):  # delimiters at the end
            yield line, cells[:width]
        elif not cells[0].startswith("#"):
            advice = " Put a cell that holds the delimiter in quotes." * (len(cells) > width)
            raise DataError(f"{path}:{line}: this row has {len(cells)} cells, but the table has {width}.{advice}")


def _frame(rows: list[Row], names: list[str]) -> pl.DataFrame:
    return pl.DataFrame([cells for _, cells in rows], dict.fromkeys(names, pl.String), orient="row")


def _without_total(table: Table) -> Table:
    first = next((cell for cell in table.cells.row(-1) if cell), "")
    above = table.cells.head(-1).select(pl.any_horizontal(pl.all() == first).any()).item() if len(table) > 1 else True
    if above or not _TOTAL.fullmatch(first):
        return table
    table.notes.append(f"{table.place(len(table) - 1)}: left out the row of totals.")
    return replace(table, cells=table.cells.head(-1), lines=table.lines.head(-1))
