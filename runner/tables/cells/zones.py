"""The zones that times are written with, as offsets from UTC in seconds."""

import re
import zoneinfo
from functools import cache

import polars as pl

# CET, AEST, MESZ, Europe/Paris, or one of those in brackets after an offset.
ZONE_NAME = r"(?: \(?(?:[a-z]{1,4}t|mes?z|msk|utc|wib|[a-z]+/[a-z_/-]+)\)?|\[[a-z_/-]+\])([-+]\d\d?(:?\d\d)?)?$"
# Without those that several countries use, such as IST. CST and BST are taken as the American and the British one.
_HOURS = (
    "z 0 utc 0 gmt 0 wet 0 west 1 bst 1 cet 1 cest 2 mez 1 mesz 2 eet 2 eest 3 msk 3 wat 1 cat 2 sast 2 eat 3 pkt 5 "
    "ict 7 wib 7 hkt 8 sgt 8 jst 9 kst 9 awst 8 acst 9.5 acdt 10.5 aest 10 aedt 11 nzst 12 nzdt 13 brt -3 art -3 "
    "est -5 edt -4 cst -6 cdt -5 mst -7 mdt -6 pst -8 pdt -7 akst -9 akdt -8 hst -10"
)
HOURS_BY_NAME = {name: float(hours) for name, hours in re.findall(r"(\w+) (\S+)", _HOURS)}

_AFTER_THE_CLOCK = r"\d:\d\d(?::\d\d(?:[.,]\d+)?)?(?:\s*[AaPp]\.?[Mm]\.?|\s?[AaPp]\b)?\s*(.*?)\s*$"
_OFFSET = r"(?P<sign>[-+])(?P<hours>\d\d?)(?::?(?P<minutes>\d\d))?(?:$|[\s(\[])"


def read_zones(text: pl.Series) -> pl.Series:
    """Return what follows each time of day, in lower case, and null where nothing does."""
    if not text.str.contains(r":\d\d[\d.,]*[^\d.,:]").any():  # as mostly, and quicker to find out
        return text.clear(len(text))
    return text.str.extract(_AFTER_THE_CLOCK).str.to_lowercase().replace("", None)


def utc_offsets(zones: pl.Series, clock: pl.Series) -> pl.Series:
    """Return each zone's offset at the time on its `clock`, and null where there is no zone or an unknown one."""
    found = zones.drop_nulls().unique()
    names, parts = found.str.strip_chars("()[] "), found.str.extract_groups(_OFFSET).struct.unnest()
    size = 3600 * parts["hours"].cast(pl.Float64) + 60 * parts["minutes"].cast(pl.Float64).fill_null(0)
    by_name = 3600 * names.replace_strict(HOURS_BY_NAME, default=None, return_dtype=pl.Float64)
    fixed = size.zip_with((parts["sign"] == "+").fill_null(True), -size).fill_null(by_name)
    offsets = zones.replace_strict(found, fixed, default=None, return_dtype=pl.Float64)
    for zone, name in zip(found.filter(fixed.is_null()), names.filter(fixed.is_null()), strict=True):
        if place := _places().get(name):
            rows = (zones == zone).arg_true()
            local = pl.from_epoch(clock.gather(rows).cast(pl.Int64, strict=False), "s")
            zoned = local.dt.replace_time_zone(place, ambiguous="earliest", non_existent="null")
            offsets = offsets.scatter(rows, typed_offsets(zoned))
    return offsets


def typed_offsets(moments: pl.Series) -> pl.Series:
    """Return the offsets of cells of the type Datetime that have a zone."""
    return (moments.dt.base_utc_offset() + moments.dt.dst_offset()).dt.total_seconds().cast(pl.Float64)


def written_offset(seconds: float) -> str:
    """Return an offset as in +01:00."""
    return f"{'-' if seconds < 0 else '+'}{int(abs(seconds)) // 3600:02}:{int(abs(seconds)) % 3600 // 60:02}"


@cache
def _places() -> dict[str, str]:
    return {name.lower(): name for name in zoneinfo.available_timezones() if "/" in name}
