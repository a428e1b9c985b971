"""Dates as people write them."""

import re
from datetime import datetime

_EPOCH = datetime(1970, 1, 1)
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_YEAR, _DAY, _NAME = r"(?P<year>\d{4}|\d\d)", r"(?P<day>\d\d?)(st|nd|rd|th)?", r"(?P<name>[a-z]{3,9})\.?"
_TIME = (
    r"((t|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(:(?P<second>\d\d)([.,]\d+)?)? ?(?P<half>[ap])?\.?m?\.?"
    r" ?(z|utc|gmt)?([-+]\d\d(:?\d\d)?)?)?"
)
_WEEKDAY = r"((mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
_PATTERNS = [
    re.compile(_WEEKDAY + date + _TIME)
    for date in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        rf"(?P<first>\d\d?)(?P<mark>[-/.])(?P<second_part>\d\d?)(?P=mark){_YEAR}",
        rf"{_DAY}[-/. ]+{_NAME}[-/, ]+{_YEAR}",
        rf"{_NAME} {_DAY},? {_YEAR}",
        r"(?P<year>(19|20)\d\d)-(?P<month>\d\d)",
    )
]


def readings_of(text: str) -> tuple[float | None, float | None]:
    """The seconds since 1970 with the day first and with the month first; None where that gives no date.

    The time is taken as written, and an offset is dropped: the local hour is what tells a model something.
    """
    match = next(filter(None, (pattern.fullmatch(" ".join(text.lower().split())) for pattern in _PATTERNS)), None)
    if match is None:
        return None, None
    parts = match.groupdict()
    if "first" not in parts:
        names = [number for number, name in enumerate(_MONTHS, 1) if name.startswith(parts.get("name") or "?")]
        seconds = _seconds(parts, int(parts.get("month") or next(iter(names), 0)), int(parts.get("day") or 1))
        return seconds, seconds
    first, second = int(parts["first"]), int(parts["second_part"])
    day_first, month_first = _seconds(parts, second, first), _seconds(parts, first, second)
    # Nobody who writes dates with points puts the month first.
    return (day_first, day_first) if parts["mark"] == "." else (day_first, month_first)


def _seconds(parts: dict[str, str | None], month: int, day: int) -> float | None:
    year, hour, minute, second = (int(parts[name] or 0) for name in ("year", "hour", "minute", "second"))
    if len(parts["year"] or "") == 2:
        year += 2000 if year < 69 else 1900
    if parts["half"]:
        hour = hour % 12 + 12 * (parts["half"] == "p")
    try:
        return (datetime(year, month, day, hour, minute, second) - _EPOCH).total_seconds()
    except ValueError:
        return None
