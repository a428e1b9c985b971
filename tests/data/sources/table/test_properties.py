"""A random typed table reads back the same however it is saved, and no content makes the reader crash."""

import csv
import gzip
import io
import json
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import runner
from runner.tables.cells.dates import read_dates
from runner.tables.cells.numbers import read_numbers
from runner.tables.columns import Columns
from runner.tables.files import text
from runner.tables.files.csv_rows import csv_reader, split_rows
from runner.tables.files.reader import read_table
from runner.tables.options import ReadOptions
from runner.tables.settings import Dialect, Rules
from tests.tables import as_csv, as_parquet, as_xlsx, german, sales, save, seconds


def examples(count):
    return settings(max_examples=count, suppress_health_check=list(HealthCheck))


MOMENTS = st.datetimes(datetime(1901, 1, 1), datetime(2099, 1, 1)).map(lambda each: each.replace(microsecond=0))
CELLS = {
    "number": st.integers(-(10**9), 10**9)
    | st.floats(-1e12, 1e12, allow_subnormal=False).map(lambda x: float(f"{x:.12g}")),
    "category": st.text("ab é€,;|\t\"'\n#=", max_size=6).map(lambda middle: f"k{middle}z"),
    "date": MOMENTS,
}
# The first row settles what the others may leave open.
TELLING = {"number": 1234.5, "category": "kz", "date": datetime(2001, 2, 25, 13, 4, 5)}
DATE_FORMS = ["{}", "{:%d/%m/%Y %H:%M:%S}", "{:%m-%d-%Y %I:%M:%S %p}", "{:%d.%m.%Y, %H:%M:%S} CET", "{:%b %d, %Y %T}"]


@st.composite
def tables(draw):
    kinds = draw(st.lists(st.sampled_from(list(CELLS)), min_size=1, max_size=4))
    kinds = {f"c {index}": kind for index, kind in enumerate(kinds)}
    row = st.fixed_dictionaries({name: st.none() | CELLS[kind] for name, kind in kinds.items()})
    rows = [{name: TELLING[kind] for name, kind in kinds.items()}, *draw(st.lists(row, max_size=8))]
    return kinds, [{**{name: row[name] for name in kinds}, "y": index} for index, row in enumerate(rows)]


@st.composite
def csv_savers(draw):
    dialect = {
        "delimiter": draw(st.sampled_from(",;\t|")),
        "number": draw(st.sampled_from([str, german, "{:,}".format, "{} EUR".format])),
        "date": draw(st.sampled_from(DATE_FORMS)).format,
        "missing": draw(st.sampled_from(["", "N/A", "null", "#N/A"])),
        "pad": draw(st.sampled_from(["", " "])),
        "above": draw(st.sampled_from([(), [["A title"], []]])),
        "quoting": draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])),
        "lineterminator": draw(st.sampled_from(["\n", "\r\n"])),
    }
    encoding = draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]))
    pack = draw(st.sampled_from([bytes, gzip.compress]))
    return lambda rows: pack(as_csv(rows, **dialect).encode(encoding))


def as_json_lines(rows):
    return "\n".join(json.dumps(row, default=str) for row in rows)


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 200)


def assert_reads_back(source, kinds, rows):
    options = ReadOptions(expected=[*kinds, "y"])
    columns = Columns.of(read_table(source, options), options)
    for name, kind in kinds.items():
        expected = [seconds(*row[name].timetuple()[:6]) if kind == "date" and row[name] else row[name] for row in rows]
        assert (columns.infer(name), columns.read(name, kind).to_list()) == (kind, expected)


@examples(60)
@given(tables(), csv_savers())
def test_a_table_reads_back_from_any_dialect(table, saver):
    assert_reads_back(Path(save("table", saver(table[1]))), *table)


@examples(20)
@given(tables())
def test_a_table_reads_back_from_any_typed_format(small_blocks, table):
    kinds, rows = table
    for saver in (as_parquet, as_xlsx, as_json_lines, lambda rows: json.dumps(rows, default=str)):
        assert_reads_back(Path(save("table", saver(rows))), kinds, rows)
    assert_reads_back(pl.DataFrame(rows), kinds, rows)


@examples(400)
@given(st.lists(st.text('a,,"" \n;é', max_size=70), min_size=1, max_size=4), st.sampled_from(",; é"))
def test_rows_are_cut_as_python_cuts_them_wherever_a_block_ends(pieces, delimiter):
    blocks = [f"{piece}\n" for piece in pieces]
    reader, expected, line = csv_reader("".join(blocks) + "END\n", delimiter), [], 1
    for cells in reader:
        expected.append((line, [cell.strip(" ") for cell in cells or [""]]))
        line = reader.line_num + 1
    parts = split_rows(map(str.encode, blocks), delimiter, Path("t"), ReadOptions())
    if expected[-1][1] != ["END"]:
        with pytest.raises(runner.DataError, match=f"t:{expected[-1][0]}: a quote"):
            list(parts)
        return
    found = []
    for rows in parts:
        frame = rows.parse(rows.widths > 0, list(map(str, range(rows.widths.max()))))
        for line, width, cells in zip(rows.lines, rows.widths, frame.rows(), strict=True):
            found.append((line, [(cell or "").strip(" ") for cell in cells[:width]]))
    assert found == expected[:-1]


def read_everything(content):
    """Any outcome will do but an error that isn't ours."""
    with suppress(runner.RunnerError):
        options = ReadOptions(Dialect(missing=["x", "-1"]), expected=["a"])
        columns = Columns.of(read_table(Path(save("table", content)), options), options)
        for name in columns.table.cells.columns[:3]:
            with suppress(runner.RunnerError):
                assert len(columns.read(name, columns.infer(name))) == len(columns.table)


PIECES = [
    *',;\t"\n\n\r #{}[]:1a.-%\0',
    "x^",
    "sep=",
    "2024-01-02",
    " 3:04",
    "Total",
    '{"a":',
    "\ufeff",
    "é",
    "^.*$",
    "null",
]


@examples(250)
@given(st.lists(st.sampled_from(PIECES), max_size=30).map("".join) | st.binary(max_size=30))
def test_any_content_is_read_or_refused(content):
    read_everything(content)


@pytest.mark.parametrize("saver", [as_parquet, as_xlsx, lambda rows: gzip.compress(as_csv(rows).encode(), mtime=0)])
@examples(25)
@given(st.floats(0, 1), st.binary(min_size=1, max_size=4), st.booleans())
def test_a_damaged_file_is_read_or_refused(saver, share, damage, is_cut):
    content = io.BytesIO(saver(sales(5)))
    content.seek(int(share * len(content.getvalue())))
    content.write(damage)
    content.truncate(content.tell() if is_cut else len(content.getvalue()))
    read_everything(content.getvalue())


CELL_PIECES = [*"0129.,-+/:e%()$ T", "12", "2024", "31", "jan", "pm", "EUR", "CET", "\u0663", "\uff11", "\n", "9" * 30]


@examples(25)
@given(st.lists(st.lists(st.sampled_from(CELL_PIECES), max_size=9).map("".join), min_size=40, max_size=40))
def test_a_cell_reads_the_same_whatever_stands_beside_it(cells):
    for read in (lambda each: read_numbers(each, False, Rules()), lambda each: read_dates(each, True, 1950, Rules())):
        alone = read(pl.Series(cells))
        assert alone.equals(read(pl.Series(["2024-01-02 03:04:05", "5%", "1 EUR", *cells]))[3:])
