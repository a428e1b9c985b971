"""Dates as people write them, as seconds since 1970 on the clock that they show. `zones` reads what follows that."""

import re

import polars as pl

from runner.tables.cells.text import by_distinct, is_missing_value, tidy
from runner.tables.cells.zones import ZONE_NAME
from runner.tables.settings import Rules

DAY = 86_400
DAY_AND_MONTH = r"^\D*\d\d?[-/.]\d\d?[-/.]\d"  # a date that can be read in two ways
BIRTH_DATE = re.compile(r"(?i)birth|born|(^|[\W_])dob($|[\W_])")  # in a column's name

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH_BY_NAME = {name[:end]: number for number, name in enumerate(_MONTHS, 1) for end in range(3, len(name) + 1)}
_YEAR, _DAY, _NAME = r"(?P<year>\d{4}|\d\d)", r"(?P<day>\d\d?)(?:st|nd|rd|th)?", r"(?P<name>[a-z]{3,9})\.?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_DATES = (
    r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    *(rf"(?P<first>\d\d?)(?P<mark>{mark})(?P<second>\d\d?){mark}{_YEAR}" for mark in ("-", "/", r"\.")),
    rf"{_DAY}[-/. ]+{_NAME}[-/, ]+{_YEAR}",
    rf"{_NAME} {_DAY},? {_YEAR}",
    r"(?P<year>(?:19|20)\d\d)-(?P<month>\d\d)",
)
_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d:\d\d)?")
_PARTS = ("year", "month", "day", "name", "first", "second", "mark")
_TIME_START = r"[Tt\s,]+\d\d?:\d\d"
_TIME = r"^(?:t|,? ?)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,]\d+)?)? ?(?P<half>[ap])?\.?m?\.?"
_OFFSET = r" ?(?:z|utc|gmt)?(?:[-+]\d\d(?::?\d\d)?)?$"
_EXCEL_DAY_OF_1970 = 25_569


def read_dates(text: pl.Series, day_first: bool, first_year: int, rules: Rules) -> pl.Series:
    """Return the cells as seconds: NaN where a cell is missing, and null where it is no date.

    Args:
        text: The cells.
        day_first: Whether 03/04/2024 is in April.
        first_year: The start of the century that two-digit years fall in.
        rules: The run's rules.
    """
    seconds = _read_iso(text)
    if seconds.null_count() > text.null_count():
        rows = (seconds.is_null() & text.is_not_null()).arg_true()
        seconds = seconds.scatter(rows, _read_any(text.gather(rows), day_first, first_year, rules))
    return seconds.set(text.is_null(), float("nan")) if text.has_nulls() else seconds


def _read_iso(text: pl.Series) -> pl.Series:
    """Read the cells that are in the same ISO form as the first one, for which Polars has a fast parser."""
    first = next(iter(text.head(100).drop_nulls()), "")
    if not _ISO.fullmatch(first):
        return pl.repeat(None, len(text), dtype=pl.Float64, eager=True)
    pattern = f"%Y-%m-%d{first[10]}%H:%M:%S" if len(first) > 10 else "%Y-%m-%d"
    seconds = text.str.to_datetime(pattern, time_unit="ms", strict=False, cache=False).dt.epoch("s").cast(pl.Float64)
    return seconds.set((text.str.len_bytes() != len(first)).fill_null(False), None)  # %Y also takes 24 as a year


def _read_any(text: pl.Series, day_first: bool, first_year: int, rules: Rules) -> pl.Series:
    # Even where all cells differ, there are few days and few times of day, and only those meet the slow patterns.
    time = text.str.extract(f"(?s){_TIME_START}.*", 0)
    day = text.str.strip_suffix(time.fill_null(""))
    seconds = by_distinct(day, lambda each: _midnights(each, day_first, first_year, rules))
    if time.count():
        clock = by_distinct(time, lambda each: _times_of_day(each, rules))
        seconds = seconds.fill_nan(None).zip_with(time.is_not_null(), seconds) + clock.set(time.is_null(), 0.0)
    return seconds


def typed_seconds(cells: pl.Series) -> pl.Series:
    """Return cells of the type Date or Datetime as seconds."""
    local = cells.dt.replace_time_zone(None) if cells.dtype == pl.Datetime else cells
    return local.dt.epoch("s").cast(pl.Float64)


def dates_from_numbers(numbers: pl.Series) -> pl.Series:
    """Read numbers in a column known as dates: a year, a spreadsheet's day number, 20240309, or seconds since 1970."""
    number = pl.col("number")
    digits = number.cast(pl.Int64, strict=False).cast(pl.String)
    is_year, is_compact = number.is_between(1000, 2999), number.is_between(10_000_101, 29_991_231)
    day = pl.when(is_year).then(digits + "0101").when(is_compact).then(digits).str.to_date("%Y%m%d", strict=False)
    seconds = (
        pl.when(is_year | is_compact)
        .then(pl.when(number % 1 == 0).then(day.dt.epoch("s")))
        .when(number.is_between(3000, 200_000))
        .then(((number - _EXCEL_DAY_OF_1970) * DAY).round())
        .when(number.is_between(1e8, 1e10))
        .then(number.floor())
        .when(number.is_nan())
        .then(number)
    )
    return numbers.to_frame("number").select(seconds.cast(pl.Float64)).to_series()


def choose_first_year(name: str, text: pl.Series) -> int | None:
    """Return the start of the century for a column's two-digit years, or None if it has none.

    45 is 2045 among dates of expiry, and 1945 among dates of birth or others that reach far back.
    """
    days = _lower(text.filter(~text.str.contains("^[0-9]{4}"))).str.replace(r"[t ,]+\d\d?:\d\d.*", "").unique()
    years = _date_parts(days)["year"].drop_nulls()
    short = years.filter(years.str.len_chars() == 2).cast(pl.Int32, strict=False)
    if not len(short):
        return None
    return 1930 if BIRTH_DATE.search(name) or short.is_between(60, 85).any() else 1950


def _lower(text: pl.Series) -> pl.Series:
    return text.str.strip_chars().str.to_lowercase().str.replace_all(r"\s+", " ")


def _date_parts(days: pl.Series) -> pl.DataFrame:
    """Return the `_PARTS` of each day as text, from the first pattern that it matches."""
    parts = {name: pl.repeat(None, len(days), dtype=pl.String, eager=True) for name in _PARTS}
    is_open = days.str.contains(r"\d").fill_null(False)
    for pattern in _DATES:
        if not is_open.any():
            break
        found = days.set(~is_open, None).str.extract_groups(f"^{_WEEKDAY}{pattern}$").struct.unnest()
        parts |= {column.name: parts[column.name].fill_null(column) for column in found}
        is_open &= found["year"].is_null()
    return pl.DataFrame(parts)


def _midnights(days: pl.Series, day_first: bool, first_year: int, rules: Rules) -> pl.Series:
    def number(part: str) -> pl.Expr:
        return pl.col(part).cast(pl.Int32, strict=False)

    is_day_first = pl.lit(day_first) | ((pl.col("mark") == ".") & (not rules.more_notations))
    short_year = first_year + (number("year") - first_year) % 100
    year = pl.when(pl.col("year").str.len_chars() == 2).then(short_year).otherwise(number("year"))
    named = pl.col("name").replace_strict(_MONTH_BY_NAME, default=None, return_dtype=pl.Int32)
    month = pl.coalesce(number("month"), named, pl.when(is_day_first).then(number("second")).otherwise(number("first")))
    day = pl.coalesce(number("day"), pl.when(is_day_first).then(number("first")).otherwise(number("second")), 1)
    date = pl.when(year > 0).then(pl.format("{}-{}-{}", year, month, day)).str.to_date("%Y-%m-%d", strict=False)
    seconds = _date_parts(_lower(days)).select(date.dt.epoch("s").cast(pl.Float64)).to_series()
    return seconds.set(is_missing_value(tidy(days)), float("nan"))


def _times_of_day(times: pl.Series, rules: Rules) -> pl.Series:
    times = _lower(times)
    if rules.more_notations:
        times = times.str.replace(ZONE_NAME, "")
    hour, minute, second = (pl.col(part).cast(pl.Int32, strict=False) for part in ("hour", "minute", "second"))
    hour = pl.when(pl.col("half").is_null()).then(hour).otherwise(hour % 12 + 12 * (pl.col("half") == "p"))
    second = second.fill_null(0)
    seconds = pl.when((hour < 24) & (minute < 60) & (second < 60)).then(3600 * hour + 60 * minute + second)
    return times.str.extract_groups(_TIME + _OFFSET).struct.unnest().select(seconds.cast(pl.Float64)).to_series()
