"""The settings `data.frequency` and `data.timezone`."""

import re
import zoneinfo
from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, BeforeValidator

from runner.errors import closest

_DAY = 86_400
_UNITS: dict[str, tuple[Literal["second", "month", "number"], float]] = {
    "ms|milliseconds?": ("second", 1e-3),
    "s|secs?|seconds?": ("second", 1),
    "m|mins?|minutes?": ("second", 60),
    "h|hours?|hourly": ("second", 3600),
    "d|days?|daily": ("second", _DAY),
    "w|weeks?|weekly": ("second", 7 * _DAY),
    "mo|months?|monthly": ("month", 1),
    "q|quarters?|quarterly": ("month", 3),
    "y|years?|yearly": ("month", 12),
    "": ("number", 1),
}


class Step(NamedTuple):
    """How far apart the user says that the steps are."""

    unit: Literal["second", "month", "number"]
    size: float
    on_working_days: bool = False


def parse_frequency(text: str) -> Step:
    """Read a name such as `week`, or a length such as `15m`."""
    if re.fullmatch(r"(?i)(business|working)[-_ ]?days?", text):
        return Step("second", _DAY, on_working_days=True)
    count, name = re.findall(r"(?s)^(\d*\.?\d+)?\s*(.*)$", text)[0]
    # To pandas, M and MS are months. A bare `m` may be either too.
    is_clear = (count or len(name) > 2 or name.lower() in "hdwqy") and name not in ("M", "MS")
    for names, (unit, size) in _UNITS.items():
        size *= float(count or 1)
        if text and is_clear and re.fullmatch(names, name.lower()) and size > 0 and (unit != "month" or size % 1 == 0):
            return Step(unit, size)
    raise ValueError(
        f"{text!r} is no frequency. Write hour, day, business_day, week, month, quarter or year, "
        "or a length such as 100ms, 30s, 15m, 6h, 2w or 6mo"
    )


def _checked(text: str) -> str:
    parse_frequency(text)
    return text


def _known_zone(name: str) -> str:
    zones = {each.lower(): each for each in zoneinfo.available_timezones()}
    if zone := zones.get(name.strip().lower()):
        return zone
    by_city = (each for key, each in sorted(zones.items()) if key.endswith("/" + name.lower().replace(" ", "_")))
    example = next(by_city, None) or closest(name, zones.values()) or "Europe/Berlin"
    raise ValueError(f"there is no zone {name!r}. Write one such as {example}")


Zone = Annotated[str, AfterValidator(_known_zone)]
Frequency = Annotated[str, BeforeValidator(lambda value: str(value).strip()), AfterValidator(_checked)]
