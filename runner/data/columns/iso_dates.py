"""Dates as a SavedModel takes them: ISO 8601 text, read with TensorFlow's own operations."""

import numpy as np
import tensorflow as tf

from runner.aliases import Array, Tensor
from runner.tables.cells.zones import HOURS_BY_NAME
from runner.tables.settings import TimeZone

_CLOCK = r"\d{4}-(?:0[1-9]|1[0-2])-(?:0[1-9]|[12]\d|3[01])(?:[T ](?:[01]\d|2[0-3]):[0-5]\d(?::[0-5]\d)?)?"
_ZONES = [name.upper() for name in HOURS_BY_NAME]
# The groups: the clock, a zone's name, and an offset's sign, hours and minutes. A fraction of a second is dropped.
_DATE = rf"^({_CLOCK})(?:[.,]\d+)? ?(NAMES)?(?:([-+])(\d\d)(?::?(\d\d))?)?$"


def iso_seconds(text: Tensor, clock: TimeZone | None = None) -> Tensor:
    """Turn 2024-03-09 or 2024-03-09 14:30:05 into seconds since 1970. Empty text gives NaN, and other text an error.

    With a `clock` that is the instant, and without one the time as written.
    """
    pattern = _DATE.replace("NAMES", "|".join(_ZONES) + ("" if clock else "|[A-Z]{2,4}T"))
    is_empty = text == ""
    text = tf.where(is_empty, "1970-01-01 00:00Z", text)
    with _requiring(tf.strings.regex_full_match(text, pattern), "A date must be written as 2024-03-09 14:30:05"):
        written, name, sign, hours, minutes = (tf.strings.regex_replace(text, pattern, rf"\{n}") for n in range(1, 6))
    seconds = _as_written(written)
    if clock:
        has_zone = (name != "") | (sign != "")
        named = tf.cast(name[..., None] == _ZONES, tf.float64) * np.array([*HOURS_BY_NAME.values()])
        size = _number(hours) + _number(minutes) / 60
        offset = tf.round(3600 * tf.where(sign == "", tf.reduce_sum(named, -1), tf.where(sign == "-", -size, size)))
        with _requiring(has_zone | clock.is_only_one, "A time needs its offset from UTC, as in 14:30:05+01:00"):
            seconds -= tf.where(has_zone, offset, tf.constant(clock.offset, tf.float64))
    return tf.where(is_empty, tf.constant(np.nan, tf.float64), seconds)


def as_iso(seconds: Array, clock: TimeZone | None) -> Array:
    """Undo `iso_seconds`. With a `clock`, every other time is written in another zone, so that a check tries that."""
    is_moved = (np.arange(seconds.size).reshape(seconds.shape) % 2 == 1) & bool(clock)
    moments = (np.nan_to_num(seconds) - 12_600 * is_moved).astype("int64").astype("datetime64[s]")
    zones = np.where(is_moved, "-03:30", "Z" if clock else "")
    return np.where(np.isnan(seconds), "", np.char.replace(moments.astype(str), "T", " ") + zones).astype(object)


def _requiring(holds: Tensor, message: str) -> Tensor:
    return tf.control_dependencies([tf.Assert(tf.reduce_all(holds), [message])])


def _number(digits: Tensor) -> Tensor:
    return tf.strings.to_number("0" + digits, tf.float64)


def _as_written(clock: Tensor) -> Tensor:
    defaults, lengths = tf.fill(tf.shape(clock), "1970-01-01 00:00:00"), tf.strings.length(clock)
    padded = tf.strings.join([clock, tf.strings.substr(defaults, lengths, tf.fill(tf.shape(clock), 19))])
    year, month, day, hour, minute, second = (
        tf.strings.to_number(tf.strings.substr(padded, start, length), tf.int64)
        for start, length in ((0, 4), (5, 2), (8, 2), (11, 2), (14, 2), (17, 2))
    )
    # Counted from March, a year has its leap day last, and its months follow a line.
    year, month = year - tf.cast(month < 3, tf.int64), (month + 9) % 12
    days = 365 * year + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 + day - 719_469
    return tf.cast(((days * 24 + hour) * 60 + minute) * 60 + second, tf.float64)
