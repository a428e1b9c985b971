"""A spreadsheet's cells, with their own types."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Literal

import fastexcel
import numpy as np
import polars as pl

from runner.errors import DataError, bad_setting, first_lines, suggest
from runner.tables.files.layout import FirstRows, TableLayout, distinct_names, find_layout, matching_names
from runner.tables.files.sheet_survey import Merge, survey_sheets
from runner.tables.options import ReadOptions
from runner.tables.raw_table import RawTable, as_mixed

_Type = Literal["string", "float", "boolean", "duration"]
_DATE_FORMAT = "%Y-%m-%d %H:%M:%S%.f"  # how fastexcel spells a date cell
_LAST_YEAR_OF_A_DURATION = 1900  # a time of day or a duration is stored as a date just after the start of 1900


@dataclass(frozen=True)
class _Sheet:
    name: str
    text: pl.DataFrame  # every cell, from row 1 on
    first_column: int
    head: FirstRows


def read_workbook(content: bytes, path: Path, options: ReadOptions) -> RawTable:
    """Return the table on the sheet that `sheet` names, or else on the one that has the expected columns."""
    surveys = survey_sheets(content, path, options) if content.startswith(b"PK") else {}
    with _explaining(path):
        book = fastexcel.read_excel(content)
        sheet = _choose_sheet(book, path, options)
        layout = find_layout(sheet.head, path, options, is_sheet=True)
        lines = np.arange(1, sheet.text.height + 1)
        kept = layout.is_data(lines)
        columns = sheet.text.get_columns()[: len(layout.names)]
        if options.rules.typed_cells:
            merges = surveys[sheet.name].merges if sheet.name in surveys else []
            layout = _with_merged_names(layout, merges, sheet, path, options)
            columns = _typed_columns(book, sheet, _source_cells(merges, sheet, layout), pl.Series(kept))
        else:
            columns = [column.filter(kept) for column in columns]
    cells = pl.DataFrame(dict(zip(layout.names, columns, strict=True)))
    found = replace(options.dialect, header=layout.has_header, delimiter=None, sheet=sheet.name)
    return RawTable(path, cells, pl.Series(lines[kept]), found, "row", layout.unnamed, tuple(sheet.head.digests))


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    try:
        yield
    except fastexcel.FastExcelError as error:
        raise DataError(f"{path} is not a workbook that can be read: {first_lines(error)}") from error


def _load(book: fastexcel.ExcelReader, name: str, cell_type: _Type) -> fastexcel.ExcelSheet:
    """Load every cell as one type. A cell that can't be that is null."""
    return book.load_sheet(name, header_row=None, skip_rows=0, dtypes=cell_type)


def _choose_sheet(book: fastexcel.ExcelReader, path: Path, options: ReadOptions) -> _Sheet:
    wanted = options.dialect.sheet
    if wanted is not None and wanted not in book.sheet_names:
        raise bad_setting(("data", "sheet"), f"{path} has no sheet {wanted!r}. {suggest(wanted, book.sheet_names)}")
    sheets = []
    for name in [wanted] if wanted else book.sheet_names:
        loaded, head = _load(book, name, "string"), FirstRows(options)
        text = loaded.to_polars()
        head.extend((line, [cell or "" for cell in row]) for line, row in enumerate(text.iter_rows(), start=1))
        if head.rows:
            sheets.append(_Sheet(name, text, loaded.selected_columns[0].absolute_index, head))
    if not sheets:
        raise DataError(f"{path} is empty.")

    def merit(sheet: _Sheet) -> tuple[int, bool, bool]:
        names = max(matching_names(cells, options) for _, cells in sheet.head.rows)
        return names, options.rules.strict_layout and sheet.name == options.trained.sheet, len(sheet.head.rows) > 2

    chosen = max(sheets, key=merit)
    if len(sheets) > 1:
        options.report.note(f"{path.name}: reading the sheet {chosen.name!r}; data.sheet chooses another.")
    return chosen


def _with_merged_names(
    layout: TableLayout, merges: list[Merge], sheet: _Sheet, path: Path, options: ReadOptions
) -> TableLayout:
    """Name the columns whose header cell is merged with one above it or to its left."""
    names = list(layout.names)
    for merge in merges:
        if layout.header_line and layout.header_line - 1 in merge.rows:
            columns = _columns_of(merge, sheet, layout)
            name = " ".join((sheet.text[merge.rows[0], columns[0]] or "").split()) if columns else ""
            for column in columns if name else ():
                names[column] = name
    names = distinct_names(names, path, options)
    return replace(layout, names=names, unnamed=layout.unnamed & set(names))


def _columns_of(merge: Merge, sheet: _Sheet, layout: TableLayout) -> range:
    """Return a merge's columns within the table, or none if its first cell lies outside."""
    start, stop = merge.columns.start - sheet.first_column, merge.columns.stop - sheet.first_column
    is_inside = start >= 0 and 0 <= merge.rows.start < sheet.text.height
    return range(start, min(stop, len(layout.names))) if is_inside else range(0)


def _source_cells(merges: list[Merge], sheet: _Sheet, layout: TableLayout) -> list[pl.Series]:
    """Return, for each column, where each cell's value is, counting down one column after the other.

    A merged cell has the value of the merge's first. A heading that is merged across the whole table is left as it is.
    """
    height, width = sheet.text.height, len(layout.names)
    sources = np.arange(width * height, dtype=np.uint32).reshape(width, height)
    for merge in merges:
        columns, top = _columns_of(merge, sheet, layout), merge.rows.start
        if columns and top + 1 >= layout.first_line and (len(columns) < width or width == 1):
            sources[columns.start : columns.stop, top : merge.rows.stop] = columns.start * height + top
    return [pl.Series(column) for column in sources]


def _typed_columns(
    book: fastexcel.ExcelReader, sheet: _Sheet, sources: list[pl.Series], kept: pl.Series
) -> list[pl.Series]:
    """Return each column in the type that its cells have."""

    @cache
    def all_cells(cell_type: _Type) -> pl.Series:
        frame = sheet.text if cell_type == "string" else _load(book, sheet.name, cell_type).to_polars()
        return pl.concat(frame.get_columns())

    columns = []
    for source in (each.filter(kept) for each in sources):
        text = all_cells("string").gather(source)
        is_truth = text.is_in(["true", "false"]).fill_null(False)
        # As a float, the text 1.234 would be parsed too. As a truth value, only a real number is read.
        is_number = all_cells("boolean").gather(source).is_not_null() & ~is_truth
        dates = text.str.to_datetime(_DATE_FORMAT, time_unit="ms", strict=False)
        if is_number.any():
            numbers = all_cells("float").gather(source).set(~is_number, None)
            columns.append(_numbers_and_text(numbers, text.set(is_number, None)))
        elif (dates.dt.year() <= _LAST_YEAR_OF_A_DURATION).all() and dates.count():
            seconds = all_cells("duration").gather(source).dt.total_seconds(fractional=True)
            columns.append(_numbers_and_text(seconds, text.set(seconds.is_not_null(), None)))
        else:
            columns.append(dates if 0 < dates.count() == text.count() else text)
    return columns


def _numbers_and_text(numbers: pl.Series, text: pl.Series) -> pl.Series:
    if text.count():
        return as_mixed(text, numbers)
    is_whole = ((numbers % 1 == 0) & (numbers.abs() < 2**53)).all()
    return numbers.cast(pl.Int64) if is_whole else numbers
