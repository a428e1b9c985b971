"""A time that is spread over columns, such as a year and a month, or a date and an hour."""

import re
from collections.abc import Mapping, Sequence

import polars as pl

from runner.errors import DataError, bad_setting
from runner.tables.options import quote
from runner.tables.raw_table import RawTable, as_text, column_key

_BY_NAME = {
    "year": "year|^yr$|^yyyy$|jahr",
    "quarter": "quarter|^qtr$|quartal",
    "month": "month|^mo$|^mnth$|monat",
    "week": "week|^wk$|^[ck]w$|woche",
    "day": "day|^doy$|^dd$|^tag$",
    "hour": "hour|^hr$|^hh$|stunde",
    "minute": "minute|^min$",
    "second": "second|^sec$",
}
_BY_CELLS = {
    "date": r"\d[-/. ]+\w+[-/., ]+\d|[a-z]\.? \d\d?,? \d{4}|^\d{8}$",
    "clock": r"\d:\d\d",
    "year": r"^(1[6-9]|2[01])\d\d$",
    "quarter": r"^q[1-4]$",
    "week": r"^(w|wk|cw|kw|week) ?\d\d?$",
    "month": r"^[a-z]{3,9}\.?$|^m\d\d?$",
}
_FINER = {"month": "day", "day": "hour", "date": "hour", "hour": "minute", "minute": "second"}
_DAYS = ({"date"}, {"year", "month", "day"}, {"year", "day"})
_PERIODS = ({"year", "month"}, {"year", "quarter"}, {"year", "week"})
_CLOCKS = (set[str](), {"clock"}, {"hour"}, {"hour", "minute"}, {"hour", "minute", "second"})


def find_parts(table: RawTable, names: Sequence[str]) -> dict[str, str]:
    """Return the column of each part. Its name tells, or else its cells, or else its place after the one before."""
    parts: dict[str, str] = {}
    for name in names:
        cells = _text(table, name).drop_nulls().unique().str.to_lowercase()
        by_cells = [part for part, pattern in _BY_CELLS.items() if cells.str.contains(pattern).sum() > 0.9 * len(cells)]
        if "date" in by_cells and "date" in parts:  # a workbook gives a time of day a date too
            by_cells.remove("date")
        by_name = [part for part, pattern in reversed(_BY_NAME.items()) if re.search(pattern, column_key(name))]
        whole = [part for part in by_cells if part in ("date", "clock")]
        parts[next(iter([*whole, *by_name[:1], *by_cells]), None) or _following(list(parts), cells)] = name
    if len(parts) < len(names) or set(parts) not in [*_PERIODS, *(day | clock for day in _DAYS for clock in _CLOCKS)]:
        raise bad_setting(
            ("data", "time"),
            f"{' and '.join(map(quote, names))} don't make a time. Name a year with its quarter, month or week; or a "
            "date, or a year, month and day, with any hour and minute or time of day.",
        )
    return parts


def _following(found: list[str], cells: pl.Series) -> str:
    if found != ["year"]:
        return _FINER.get(found[-1], "") if found else ""
    numbers = cells.cast(pl.Float64, strict=False)
    return next(
        (part for part, most in (("quarter", 4), ("month", 12), ("week", 53)) if (numbers <= most).all()), "day"
    )


def joined(table: RawTable, parts: Mapping[str, str]) -> pl.Series:
    """Return each row's time as one text."""
    cells = {part: _text(table, name) for part, name in parts.items()}
    for part, text in cells.items():
        if text.has_nulls():
            place = table.place(text.is_null().arg_true()[0])
            raise DataError(f"{place}: the column {quote(parts[part])} is empty, but every row needs a time.")
    numbers = {part: text.str.replace(r"^[A-Za-z]+ ?(\d+)$", "${1}") for part, text in cells.items()}
    if "clock" in cells:
        return _day(numbers | cells) + " " + cells["clock"].str.replace(r"^\d{4}-\d\d-\d\d[T ]", "")
    if "hour" not in cells:
        return _day(numbers)
    clock = _day(numbers) + " " + numbers["hour"]
    for part in ("minute", "second"):
        clock = clock + ":" + (numbers[part].str.zfill(2) if part in numbers else "00")
    return clock


def _day(cells: Mapping[str, pl.Series]) -> pl.Series:
    if "date" in cells:
        return (
            cells["date"].str.replace(r"[T ]00:00[:0.]*$", "").str.replace(r"^(\d{4})(\d\d)(\d\d)$", "${1}-${2}-${3}")
        )
    year = cells["year"]
    for part, mark in (("quarter", "-Q"), ("week", "-W")):
        if part in cells:
            return year + mark + cells[part]
    if "month" not in cells:
        text = year + "-" + cells["day"].str.zfill(3)
        return text.str.to_date("%Y-%j", strict=False).cast(pl.String).fill_null(text)
    month, day = cells["month"], cells.get("day", pl.repeat("1", len(year), eager=True))
    return (year + "-" + month + "-" + day).zip_with(month.str.contains(r"^\d"), day + " " + month + " " + year)


def _text(table: RawTable, name: str) -> pl.Series:
    text = as_text(table.cells[table.find(name) or name]).str.strip_chars()
    return text.str.replace(r"^(\d+)\.0$", "${1}").replace("", None)
