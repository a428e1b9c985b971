"""A zone's offset from UTC at any time, and finding the zone that a file's offsets come from."""

import zoneinfo
from datetime import datetime, tzinfo
from functools import cache
from types import ModuleType

import numpy as np

from runner.aliases import Array
from runner.data.columns.base import Values
from runner.tables.cells.dates import DAY

_LAST_SECOND = 4_102_444_800  # of 2099
# Many zones have the same offsets for years on end. Of those, a note should name one that people know.
_WELL_KNOWN = (
    *("Europe/Berlin", "Europe/London", "Europe/Athens", "Australia/Sydney", "Australia/Adelaide", "Pacific/Auckland"),
    *("America/New_York", "America/Chicago", "America/Denver", "America/Los_Angeles", "America/Halifax"),
)
_COMPARED = 200


def offsets_at(instants: Values, zone: str, ops: ModuleType = np) -> Values:
    """Return how far the zone's clock is ahead of UTC."""
    changes, offsets = _changes(zone)
    if ops is np:
        return offsets[np.searchsorted(changes, instants, side="right")]
    if not len(changes):
        return instants * 0 + offsets[0]
    return ops.sum(ops.cast(ops.expand_dims(instants, -1) >= changes, "float64") * np.diff(offsets), -1) + offsets[0]


def instants_of(clock: Values, zone: str, ops: ModuleType = np) -> tuple[Values, Values]:
    """Return when the clock first shows a time, and when it last does. Where it never does, the first is the later."""
    before, after = (clock - offsets_at(clock + shift, zone, ops) for shift in (-DAY, DAY))
    shows_before, shows_after = (ops.abs(each + offsets_at(each, zone, ops) - clock) < 1 for each in (before, after))
    first = ops.where(shows_before, before, ops.where(shows_after, after, before))
    return first, ops.where(shows_after, after, ops.where(shows_before, before, after))


def has_changes(zone: str) -> bool:
    """Whether the zone's clock has ever been put forward or back."""
    return bool(len(_changes(zone)[0]))


def zone_behind(instants: Array, offsets: Array) -> str | None:
    """Return a zone that has these offsets at these instants, if there is one."""
    order = np.argsort(instants, kind="stable")
    changes = np.flatnonzero(np.diff(offsets[order]))[-_COMPARED:]
    rows = order[np.r_[changes, changes + 1, np.linspace(0, len(order) - 1, _COMPARED).astype(int)]]
    pairs = list(zip(instants[rows].tolist(), offsets[rows].tolist(), strict=True))
    names = (*_WELL_KNOWN, *sorted(name for name in zoneinfo.available_timezones() if "/" in name))
    return next((name for name in names if all(_offset(at, _zone(name)) == offset for at, offset in pairs)), None)


def _zone(name: str) -> tzinfo | None:
    return datetime.strptime(name, "%z").tzinfo if name[0] in "+-" else zoneinfo.ZoneInfo(name)


def _offset(instant: float, zone: tzinfo | None) -> float:
    offset = datetime.fromtimestamp(instant, zone).utcoffset()
    return offset.total_seconds() if offset else 0.0


@cache
def _changes(name: str) -> tuple[Array, Array]:
    """Return the instants from 1970 on at which the offset changes, and the offset before, between and after them."""
    zone, changes = _zone(name), list[float]()
    offsets = [_offset(0, zone)]
    for end in range(5 * DAY, _LAST_SECOND, 5 * DAY):
        if (offset := _offset(end, zone)) != offsets[-1]:
            changes.append(next(at for at in range(end - 5 * DAY, end + 1, 900) if _offset(at, zone) == offset))
            offsets.append(offset)
    return np.array(changes, float), np.array(offsets)
