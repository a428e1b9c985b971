"""Reading a table of any format, whole or in blocks, without the blank rows and totals that people add."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import polars as pl

from runner.errors import DataError, bad_setting
from runner.tables.files.delimited import read_delimited
from runner.tables.files.json_records import NO_DATA, read_json_array, read_json_lines
from runner.tables.files.text import FORMATS, TextFile, open_unpacked, require_unpacked_size
from runner.tables.files.typed import PARQUET_MARK, from_frame, parquet_parts, read_parquet
from runner.tables.options import ReadOptions, quote
from runner.tables.raw_table import MIXED, RawTable, as_text, concat_cells, row_numbers

Source = Path | pl.DataFrame

_FRAME = Path("the data frame")  # what messages call a source that has no path
_WORKBOOK_MARKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


def read_table(source: Source, options: ReadOptions) -> RawTable:
    """Read a whole table into memory.

    Args:
        source: A file, a folder of Parquet files, or a data frame. A file's format is told by its content.
        options: How to read it. Notes and warnings go to its `report`.
    """
    blocks, cells = [], 0
    for block in read_blocks(source, options, is_whole=True):
        blocks.append(block)
        cells += block.cells.height * block.cells.width
        options.require_within("cells", cells, f"{block.path} has too many cells")
    joined = concat_cells([block.cells for block in blocks])
    return replace(blocks[-1], cells=joined, lines=pl.concat([block.lines for block in blocks]))


def read_blocks(source: Source, options: ReadOptions, *, is_whole: bool = False) -> Iterator[RawTable]:
    """Yield a table's rows in blocks of bounded size, none of them empty. A workbook or a frame is one block."""
    blocks = filter(len, (_checked(block, options) for block in _raw_blocks(source, options, is_whole)))
    previous = next(blocks, None)
    if previous is None:
        raise DataError(f"{source if isinstance(source, Path) else _FRAME} has no rows of data.")
    for block in blocks:
        if len(block) == 1:  # it may be a row of totals, which is told by the rows above it
            cells = concat_cells([previous.cells, block.cells])
            previous = replace(block, cells=cells, lines=pl.concat([previous.lines, block.lines]))
        else:
            yield replace(previous, is_last=False)
            previous = block
    yield _without_total(previous, options) if options.may_have_totals else previous


def source_files(source: Source) -> list[Path]:
    """Return the files that a source is read from."""
    if not isinstance(source, Path):
        return []
    return parquet_parts(source) if source.is_dir() else [source]


def _raw_blocks(source: Source, options: ReadOptions, is_whole: bool) -> Iterator[RawTable]:
    if not isinstance(source, Path):
        return iter([from_frame(source, row_numbers(1, source.height), _FRAME, options)])
    mark = PARQUET_MARK
    if not source.is_dir():
        require_unpacked_size(source, options)
        with open_unpacked(source) as (content, _):
            mark = content.read(4)
            workbook = mark + content.read() if mark in _WORKBOOK_MARKS else None
        if workbook:
            from runner.tables.files.workbook import read_workbook

            return iter([_without_blank_rows(read_workbook(workbook, source, options))])
    if options.dialect.sheet is not None:
        raise bad_setting(("data", "sheet"), f"{source} is not a workbook.")
    return read_parquet(source, options, is_whole=is_whole) if mark == PARQUET_MARK else _text_tables(source, options)


def _text_tables(path: Path, options: ReadOptions) -> Iterator[RawTable]:
    file = TextFile.open(path, options)
    start = file.start()
    if start.count("\0") > len(start) / 100 + 1:
        raise DataError(f"{path} is not {FORMATS}. If it is text in an unusual encoding, set data.encoding.")
    opening = next((line.lstrip() for line in start.splitlines() if not re.match(NO_DATA, line)), "")
    if "".join(start.split()).startswith("[{"):
        return iter([read_json_array(b"".join(file.blocks(whole_lines=False)), path, options)])
    if opening.startswith("{"):
        return read_json_lines(file.blocks(), path, options)
    return map(_without_blank_rows, read_delimited(file.blocks(), path, options))


def _checked(table: RawTable, options: ReadOptions) -> RawTable:
    """Refuse a cell that is longer than the limit."""
    longest = table.cells.select(pl.col(pl.String).str.len_bytes().max())
    for name in (each.name for each in longest if (each[0] or 0) > options.limits.cell_length):
        lengths = table.cells[name].str.len_chars()
        row = lengths.arg_max() or 0
        cell = f"{quote(table.cells[name][row])} in the column {quote(name)}"
        options.require_within(
            "cell_length", lengths[row], f"{table.place(row)}: {cell} has {lengths[row]:,} characters"
        )
    return table


def _without_blank_rows(table: RawTable) -> RawTable:
    """Leave out the rows that only space out a text file or a sheet. Elsewhere a row of nulls is a row."""
    blank = row_numbers(0, len(table))
    for column in table.cells:  # the first column mostly settles it
        cells = column.gather(blank) if len(blank) < len(table) else column
        is_text = cells.dtype in (pl.String, MIXED)
        blank = blank.filter(as_text(cells).str.strip_chars().fill_null("") == "" if is_text else cells.is_null())
        if not len(blank):
            return table
    return table.where(pl.repeat(True, len(table), eager=True).scatter(blank, False))


def _without_total(table: RawTable, options: ReadOptions) -> RawTable:
    """Leave out a last row that starts with a word such as "Total", unless a row above holds that word too."""
    cells = ((as_text(column)[0] or "").strip() for column in table.cells.tail(1))
    first = next(filter(None, cells), "")
    if len(table) == 1 or not _TOTAL.fullmatch(first):
        return table
    texts = (as_text(column) for column in table.cells.head(-1) if column.dtype in (pl.String, MIXED))
    if any((text.str.strip_chars() == first).any() for text in texts):
        return table
    options.report.note(f"{table.place(len(table) - 1)}: left out the row of totals.")
    return replace(table, cells=table.cells.head(-1), lines=table.lines.head(-1))
