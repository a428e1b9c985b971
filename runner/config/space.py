"""The values that a sweep may give to each setting."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from runner.config import yaml_io
from runner.config.checking import Checker
from runner.config.compose import RANGE_KEYS
from runner.config.schema import Positive
from runner.config.values import to_plain
from runner.errors import KeyPath, bad_setting
from runner.plugins.signatures import read_signature

MAX_POINTS = 100_000

Finite = Annotated[float, Field(allow_inf_nan=False)]
Point = dict[str, Any]  # a value for each swept key


@dataclass
class RangeSettings:
    min: Finite
    max: Finite
    log: bool = False
    points: Annotated[int, Field(ge=2, le=MAX_POINTS)] | None = None
    step: Positive | None = None


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool
    whole: bool
    step: float | None

    def values(self) -> list[Any] | None:
        """All of them, where they can be listed."""
        step = self.step or (1 if self.whole else None)
        if step is None or (self.high - self.low) / step >= MAX_POINTS:
            return None
        return [self.tidy(self.low + index * step) for index in range(round((self.high - self.low) / step) + 1)]

    def spread(self, count: int) -> list[Any]:
        shares = [index / (count - 1) for index in range(count)]
        if self.log:
            return [self.tidy(self.low * (self.high / self.low) ** share) for share in shares]
        return [self.tidy(self.low + (self.high - self.low) * share) for share in shares]

    def tidy(self, value: float) -> float:
        """0.3 rather than 0.30000000000000004."""
        return round(value) if self.whole else min(self.high, max(self.low, float(f"{value:.12g}")))


Dimension = Range | list[Any]
Space = Mapping[str, Dimension]


def read_dimension(checker: Checker, given: Any, path: KeyPath) -> Dimension:
    if isinstance(given, list):
        return _distinct(to_plain(given), path)
    if not isinstance(given, dict) or not given.keys() & RANGE_KEYS:
        nested = f" A setting inside it is written '{path[-1]}.KEY'." if isinstance(given, dict) else ""
        raise bad_setting(path, f"give a list of choices, or a range such as {{min: 1e-4, max: 0.1}}.{nested}")
    settings = RangeSettings(**checker.section(read_signature(RangeSettings), given, path))
    _check_range(settings, path)
    # From 0 to 1 is a share. Whoever means only the two ends writes them as a list.
    is_share = (settings.min, settings.max) == (0, 1)
    whole = not is_share and all(isinstance(given.get(key), int | None) for key in ("min", "max", "step"))
    found = Range(settings.min, settings.max, settings.log, whole, settings.step)
    return _distinct(found.spread(settings.points), path) if settings.points else found


def values_of(dimension: Dimension) -> list[Any] | None:
    return dimension.values() if isinstance(dimension, Range) else dimension


def size_of(space: Space) -> float:
    """The number of different points; infinite with a range of fractions."""
    return math.prod(len(values) if (values := values_of(each)) else math.inf for each in space.values())


def grid_point(space: Space, number: int) -> Point:
    """The last key changes fastest."""
    point = {}
    for key in reversed(list(space)):
        values = values_of(space[key]) or []
        number, index = divmod(number, len(values))
        point[key] = values[index]
    return {key: point[key] for key in space}


def probes(space: Space, most: int) -> Iterator[Point]:
    """Points at which a mistake would show: each choice and each end of a range, in all combinations if that is few."""
    edges = {key: each.spread(2) if isinstance(each, Range) else each for key, each in space.items()}
    if math.prod(map(len, edges.values())) <= most:
        yield from _combinations(edges)
        return
    # What a component takes depends on which it is, so each is tried with every value of the other keys.
    components = {key: values for key, values in edges.items() if chooses_component(key, values)}
    first = {key: values[0] for key, values in edges.items()}
    for chosen in _combinations(components):
        yield first | chosen
        for key in (key for key in edges if key not in components):
            yield from (first | chosen | {key: value} for value in edges[key][1:most])


def chooses_component(key: str, values: Sequence[Any]) -> bool:
    is_section = key in ("data", "model", "optimizer", "optimizer.schedule")
    return is_section or key.endswith(".name") or any(isinstance(value, dict) for value in values)


def _combinations(values: Mapping[str, list[Any]]) -> Iterator[Point]:
    return (dict(zip(values, each, strict=True)) for each in itertools.product(*values.values()))


def _check_range(settings: RangeSettings, path: KeyPath) -> None:
    if settings.min >= settings.max:
        raise bad_setting(path, f"min ({settings.min:g}) must be below max ({settings.max:g}).")
    if settings.log and settings.min <= 0:
        raise bad_setting(path, "a range with `log: true` must lie above 0.")
    if settings.step and (settings.log or settings.points):
        raise bad_setting(path, "`step` goes with neither `log` nor `points`.")
    steps = (settings.max - settings.min) / settings.step if settings.step else 0
    if not math.isclose(steps, round(steps)):
        raise bad_setting(path, f"steps of {settings.step:g} from {settings.min:g} don't land on {settings.max:g}.")


def _distinct(values: list[Any], path: KeyPath) -> list[Any]:
    if not values:
        raise bad_setting(path, "the list of choices is empty.")
    seen = set()
    for label in map(yaml_io.dump_inline, values):
        if label in seen:
            raise bad_setting(path, f"{label} comes twice, which would train the same run twice.")
        seen.add(label)
    return values
