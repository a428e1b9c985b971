"""A small table of sales, and the ways in which people save it."""

import csv
import gzip
import io
import json
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import xlsxwriter

from runner.rundir.migration.data import RULES_OF_FORMAT_1
from runner.tables.columns import Columns
from runner.tables.files.reader import read_table
from runner.tables.options import ReadOptions
from runner.tables.settings import Dialect, Rules
from tests.helpers import prepare

FORMAT_1_RULES = Rules(**RULES_OF_FORMAT_1)


def sales(rows=120, seed=0):
    generator = np.random.default_rng(seed)
    table = []
    for index in range(rows):
        area = round(generator.uniform(20, 200), 2)
        town = str(generator.choice(["Köln", "Bern, BE", "Nice"]))
        price = round(1000 * area + 50_000 * (town == "Nice") + generator.normal(0, 2000))
        table.append(
            {
                "id": index + 1,
                "sold": datetime(2023, 1, 1) + timedelta(minutes=int(generator.integers(800_000))),
                "town": None if index % 17 == 5 else town,
                "area": None if index % 23 == 7 else area,
                "visits": int(generator.integers(900, 5000)),
                "price": price,
                "grade": "high" if price > 130_000 else "low",
            }
        )
    return table


def as_csv(rows, delimiter=",", number=str, date=str, missing="", header=str, pad="", above=(), below=(), **dialect):
    def cell(value):
        text = missing if value is None else date(value) if isinstance(value, datetime) else value
        return pad + (text if isinstance(text, str) else number(text)) + pad

    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, **{"lineterminator": "\n"} | dialect)
    writer.writerows([*above, map(header, rows[0]), *(map(cell, row.values()) for row in rows), *below])
    return text.getvalue()


def save(name, content, encoding="utf-8"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode(encoding))
    return name


def german(value):
    return f"{value:,}".translate(str.maketrans(",.", ".,"))


def as_xlsx(rows):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"default_date_format": "dd/mm/yyyy hh:mm"}) as book:
        book.add_worksheet("About").write(0, 0, "Sales of the year")
        sheet = book.add_worksheet("Sales")
        sheet.write(0, 0, "A title")
        for index, cells in enumerate([list(rows[0]), *(list(row.values()) for row in rows)], start=2):
            sheet.write_row(index, 0, cells)
    return content.getvalue()


def as_parquet(rows):
    content = io.BytesIO()
    pl.DataFrame(rows).write_parquet(content)
    return content.getvalue()


VARIANTS = {
    "semicolons and decimal commas": lambda rows: as_csv(rows, ";", german),
    "thousands in commas": lambda rows: as_csv(rows, number="{:,}".format),
    "thousands in spaces, and euros": lambda rows: as_csv(rows, number=lambda n: f"{n:,} €".replace(",", "\u00a0")),
    "gzipped tabs": lambda rows: gzip.compress(as_csv(rows, "\t").encode()),
    "a BOM and CRLF": lambda rows: as_csv(rows, lineterminator="\r\n").encode("utf-8-sig"),
    "UTF-16": lambda rows: as_csv(rows, "\t").encode("utf-16"),
    "Windows-1252": lambda rows: as_csv(rows).encode("cp1252"),
    "a title": lambda rows: as_csv(rows, above=[["Sales, by price"], ["Exported:", "today"] + [""] * 5, []]),
    "blank rows and a total": lambda rows: as_csv(rows, below=[[], [""] * 7, ["Total", "", "", "1", "2", "3", ""]]),
    "spaces around cells": lambda rows: as_csv(rows, pad=" ", header=" {} ".format),
    "all quoted": lambda rows: as_csv(rows, quoting=csv.QUOTE_ALL),
    "an upper-case header": lambda rows: as_csv(rows, header=str.upper),
    "columns reversed": lambda rows: as_csv([dict(reversed(row.items())) for row in rows]),
    "day first": lambda rows: as_csv(rows, date="{:%d/%m/%Y %H:%M}".format),
    "month first": lambda rows: as_csv(rows, date="{:%m/%d/%y %I:%M %p}".format),
    "month names": lambda rows: as_csv(rows, date="{:%a, %d %b %Y %H:%M:%S}".format),
    "ISO with a zone": lambda rows: as_csv(rows, date="{:%Y-%m-%dT%H:%M:%S.000+01:00}".format),
    "NA": lambda rows: as_csv(rows, missing="NA"),
    "question marks": lambda rows: as_csv(rows, missing="?"),
    "#N/A": lambda rows: as_csv(rows, missing="#N/A"),
    "JSON Lines": lambda rows: "\n".join(json.dumps(row, default=str) for row in rows),
    "Parquet": as_parquet,
    "xlsx": as_xlsx,
}


def load(content, target="y", **settings):
    """Prepare a table from a frame, which is saved as Parquet, from text, or from a file's name."""
    if isinstance(content, pl.DataFrame):
        content.write_parquet(path := "table")
    else:
        path = content if isinstance(content, Path) else save("table", content)
    return prepare(name="table", path=path, target=target, **settings)


def read_column(source, name, kind=None, rules=None, **dialect):
    """Return a column's values as the reader gives them, and what it reported."""
    options = ReadOptions(Dialect(**dialect), rules or Rules(), [name])
    source = Path(save("table", source)) if isinstance(source, str | bytes) else source
    columns = Columns.of(read_table(source, options), options)
    return columns.read(name, kind or columns.infer(name), columns.signs(name)).to_list(), options.report


def numbered(header, row, count=60):
    """Return CSV text with a row for each number from 0."""
    return "".join(f"{line}\n" for line in [header, *map(row, range(count))])


def seconds(*parts):
    return (datetime(*parts) - datetime(1970, 1, 1)).total_seconds()


def workbook(fill):
    """Return the content of an xlsx file, whose one sheet `fill` writes, given the book and the sheet."""
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"default_date_format": "yyyy-mm-dd hh:mm:ss"}) as book:
        fill(book, book.add_worksheet())
    return content.getvalue()
