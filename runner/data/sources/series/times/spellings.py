"""Rewriting the names of periods, such as 2024-Q1 or 1980-81, as days that a table's reader knows."""

import polars as pl

_YEAR = r"((?:1[6-9]|2[01])\d\d)"
_QUARTERS = ("jan", "apr", "jul", "oct")
# Names of months and quarters, and how a table's reader would have their first day.
_PERIODS = {
    rf"^{_YEAR}(?:[-/.m]|[- ]m)?(0[1-9]|1[0-2])$": "${1}-${2}-01",
    rf"^{_YEAR}(?:[-/m]|[- ]m)(\d)$": "${1}-${2}-01",
    rf"^(\d\d?)[-/.]{_YEAR}$": "${2}-${1}-01",
    rf"^fy[- ]?{_YEAR}$": "${1}-01-01",
    r"^([a-z]{3,9})\.?[-/, ']*(\d{4}|\d\d)$": "1 ${1} ${2}",
    rf"^{_YEAR}[-/ ]?([a-z]{{3,9}})$": "1 ${2} ${1}",
    **{rf"^(?:fy ?)?{_YEAR}[-/.: ]?q{at}$": f"${{1}}-{3 * at - 2}-01" for at in range(1, 5)},
    **{rf"^(?:q{at}|{at}q)[-/ ]?(?:fy ?)?{_YEAR}$": f"${{1}}-{3 * at - 2}-01" for at in range(1, 5)},
    **{rf"^(?:q{at}|{at}q)[-/ ']*(?:fy ?)?(\d\d)$": f"1 {name} ${{1}}" for at, name in enumerate(_QUARTERS, 1)},
    **{rf"^{_YEAR}[-/ ]?[hs]{at}$": f"${{1}}-{6 * at - 5}-01" for at in (1, 2)},
    **{rf"^[hs]{at}[-/ ]?{_YEAR}$": f"${{1}}-{6 * at - 5}-01" for at in (1, 2)},
}
_WEEK_WORD = r"(?:w|wk|cw|kw|week) ?"
_WEEKS = {rf"^{_YEAR}[-/ ]?{_WEEK_WORD}(\d\d?)$": "${1}w${2}", rf"^{_WEEK_WORD}(\d\d?)[-/., ]+{_YEAR}$": "${2}w${1}"}
_NUMBERED = rf"^{_YEAR}[-/](\d\d?)$"
_TWO_YEARS = rf"^(?:fy ?)?{_YEAR} ?[-/\u{{2013}}] ?(?:\d\d)?(\d\d)$"
_FIRST_OF_MONTH = (rf"^0?1[-/](\d\d?)[-/]{_YEAR}$", rf"^(\d\d?)[-/]0?1[-/]{_YEAR}$")


def first_days(text: pl.Series) -> pl.Series:
    """Return the first day of each month, quarter or ISO week, and other cells as they are."""
    lower = text.str.strip_chars().str.to_lowercase()
    weeks = iso_weeks(text)
    days = lower.set(weeks.is_not_null(), None)
    for pattern, day in _PERIODS.items():
        days = days.str.replace(pattern, day)
    mondays = (
        (weeks + "-1").str.to_date("%Gw%V-%u", strict=False).fill_null(lower.str.to_date("%G-w%V-%u", strict=False))
    )
    return mondays.cast(pl.String).fill_null(days.zip_with((days != lower).fill_null(False), text))


def iso_weeks(text: pl.Series) -> pl.Series:
    """Return the cells that name a week as in 2024w9, and null for the others."""
    weeks = text.str.strip_chars().str.to_lowercase()
    for pattern, week in _WEEKS.items():
        weeks = weeks.str.replace(pattern, week)
    return weeks.set(~weeks.str.contains(r"^\d{4}w\d\d?$").fill_null(False), None)


def as_a_column(text: pl.Series, may_be_months: bool, are_weeks: bool) -> pl.Series:
    """Rewrite what only the whole column tells: 2011-12 among 1980-81, or 2024-09 among 2024-37.

    With `may_be_months`, 01/03/2024 becomes 03/2024 if over a year of dates all begin with 1, or have it in the middle.
    """
    first, distinct = text.head(100).drop_nulls().str.to_lowercase(), text.drop_nulls().unique()
    if not len(first):
        return text
    if first.str.contains(_TWO_YEARS).all():
        start, end = distinct.str.to_lowercase().str.extract_groups(_TWO_YEARS).struct.unnest().cast(pl.Int32)
        if len(distinct) > 1 and ((start + 1) % 100 == end).mean() > 0.9:  # type: ignore[operator]
            return text.str.replace(f"(?i){_TWO_YEARS}", "${1}-01-01")
    if first.str.contains(_NUMBERED).all():
        numbers = distinct.str.extract(_NUMBERED, 2).cast(pl.Int32)
        if are_weeks or numbers.is_between(13, 53).sum() > len(distinct) / 4:
            return text.str.replace(_NUMBERED, "${1}-W${2}")
    for pattern in _FIRST_OF_MONTH if may_be_months else ():
        if first.str.contains(pattern).all() and distinct.str.contains(pattern).all() and len(distinct) > 12:
            return text.str.replace(pattern, "${1}/${2}")
    return text
