"""Numbers, times and changes as text."""

import math
from collections.abc import Mapping
from typing import Any

from runner.config.values import show

POSITION_KEYS = ("epoch", "step", "learning_rate", "seconds")


def number(value: float | None) -> str:
    if value is None or not math.isfinite(value):
        return "-" if value is None else str(value)
    size = abs(value)
    if size >= 1e7 or 0 < size < 1e-3:
        return f"{value:.2e}"
    return f"{value:,.0f}" if size >= 1e4 else f"{value:,.2f}" if size >= 100 else f"{value:.4f}"


def rate(value: float | None) -> str:
    return "-" if value is None else f"{value:.3g}"


def duration(seconds: float) -> str:
    if seconds < 59.5:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest:02d} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60:02d} min"


def count(amount: int, noun: str) -> str:
    return f"{amount:,} {noun}{'s' * (amount != 1)}"


def metrics_of(row: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in row.items() if name not in POSITION_KEYS}


def listing(values: Mapping[str, Any]) -> str:
    return "  ".join(f"{name} {number(value)}" for name, value in values.items())


def change(made: Mapping[str, Any]) -> str:
    if made["old"] is None:
        return f"{made['key']}: {show(made['new'])}"
    return f"{made['key']}: {show(made['old'])} → {'removed' if made['new'] is None else show(made['new'])}"
