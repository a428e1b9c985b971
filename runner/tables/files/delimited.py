"""CSV and its kin."""

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from runner.errors import DataError
from runner.tables.files.csv_rows import CsvRows, csv_reader, split_rows
from runner.tables.files.layout import FirstRows, TableLayout, find_layout, matching_names
from runner.tables.options import ReadOptions
from runner.tables.raw_table import RawTable

_DELIMITERS = ",;\t|"
_NO_DELIMITER = "\x1f"  # for a single column, such as a text's, whose commas and semicolons part nothing
_SAMPLE_BYTES = 200_000
_SAMPLE_ROWS = 200
_COMMENT = re.compile(r"#(\s|#|$)|```")


def read_delimited(blocks: Iterator[bytes], path: Path, options: ReadOptions) -> Iterator[RawTable]:
    """Yield the rows under the header as columns of text, a block at a time."""
    first, delimiter = next(blocks, b"\n"), options.dialect.delimiter
    if hint := re.match(rb'(?i)sep=([^"\n\x80-\xff])(?=\n)', first):  # Excel's
        first, delimiter = first[hint.end() :], delimiter or hint[1].decode()
    delimiter = delimiter or _find_delimiter(first[:_SAMPLE_BYTES].decode(errors="ignore"), options)
    parts = split_rows(itertools.chain([first], blocks), delimiter, path, options)
    head, opening = FirstRows(options), []
    for rows in parts:
        opening.append(rows)
        _add_to_head(head, rows, path, options)
        if head.is_full:
            break
    if not head.rows:
        raise DataError(f"{path} is empty.")
    layout = find_layout(head, path, options)
    found = replace(options.dialect, header=layout.has_header, delimiter=delimiter)
    for rows in itertools.chain(opening, parts):
        cells, lines = _body(rows, layout, path, options)
        yield RawTable(path, cells, lines, found, "line", layout.unnamed, tuple(head.digests))


def _add_to_head(head: FirstRows, rows: CsvRows, path: Path, options: ReadOptions) -> None:
    widest = int(rows.widths.argmax())
    options.require_within("columns", rows.widths[widest], f"{path}:{rows.lines[widest]}: this row has too many cells")
    filled = np.flatnonzero(rows.texts.str.len_bytes().to_numpy() >= rows.widths)  # longer than its delimiters
    head.extend((int(rows.lines[row]), rows.cells(row)) for row in filled)


def _find_delimiter(sample: str, options: ReadOptions) -> str:
    """Return the delimiter that cuts the most rows into one same number of cells.

    For a trained run, the one that gives the run's columns comes first. On a tie, commas are likelier to be decimal.
    """
    trained = options.trained.delimiter

    def merit(delimiter: str) -> tuple[int, ...]:
        rows = [row for row in itertools.islice(csv_reader(sample, delimiter), _SAMPLE_ROWS) if len(row) > 1]
        width, count = Counter(map(len, rows)).most_common(1)[0] if rows else (0, 0)
        if trained is None:
            return count, delimiter != "," and count > 0, width
        names = max((matching_names(row, options) for row in rows[:20]), default=0)
        fits = 0 <= len(options.expected) - width <= 1  # it may lack the target
        return names, count, fits, delimiter == trained, delimiter != "," and count > 0, width

    best = max(_DELIMITERS + (trained or ""), key=merit)
    first = next(csv_reader(sample.lstrip(), best), [])
    is_lone_name = trained is not None and len(first) == 1 and matching_names(first, options) and merit(best)[0] < 2
    return _NO_DELIMITER if is_lone_name else best


def _body(rows: CsvRows, layout: TableLayout, path: Path, options: ReadOptions) -> tuple[pl.DataFrame, pl.Series]:
    """Return a block's rows of data and their lines. A row with another number of cells is an error."""
    width, kept = len(layout.names), layout.is_data(rows.lines)
    if not (kept & (rows.widths != width)).any():
        return rows.parse(kept, layout.names), pl.Series(rows.lines[kept])
    extents = rows.extents()
    kept &= extents > 0
    is_ragged = kept & ((rows.widths < width) | (extents > width))  # delimiters at the end do no harm
    kept &= ~is_ragged
    cells = rows.parse(kept, layout.names)
    has_hashes = bool(cells.to_series().str.starts_with("#").any())
    for row in np.flatnonzero(is_ragged):
        _require_comment(rows.cells(row), int(rows.lines[row]), width, has_hashes, path, options)
    return cells, pl.Series(rows.lines[kept])


def _require_comment(
    cells: list[str], line: int, width: int, has_hashes: bool, path: Path, options: ReadOptions
) -> None:
    """Refuse a row that is too short or too long, unless it is a comment. Where data starts with `#`, none is."""
    if not any(map(str.strip, cells)) or (cells[0].startswith("#") and not options.rules.strict_layout):
        return
    if not has_hashes and (_COMMENT.match(cells[0]) or (len(cells) == 1 and cells[0].startswith("#"))):
        options.report.note(f"{path.name}: skipped comment lines among the rows.")
        return
    fix = "Put a cell that holds the delimiter in quotes" if len(cells) > width else "Complete it"
    raise DataError(
        f"{path}:{line}: this row has {len(cells)} cells, but the table has {width}. "
        f"{fix}, or skip the line with data.skip_rows=[{line}]."
    )
