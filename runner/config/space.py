"""The values that a sweep may give to each setting."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import Field

from runner.aliases import JsonObject
from runner.config import yaml_io
from runner.config.checking import Checker
from runner.config.compose import RANGE_KEYS
from runner.config.document import is_component_section, key_path
from runner.config.schema import Positive
from runner.config.values import to_plain
from runner.errors import KeyPath, bad_setting

MAX_POINTS = 100_000

Finite = Annotated[float, Field(allow_inf_nan=False)]
Point = JsonObject  # a value for each swept key


@dataclass
class RangeSettings:
    """The keys of a range in `sweep.parameters`."""

    min: Finite
    max: Finite
    log: bool = False
    points: Annotated[int, Field(ge=2, le=MAX_POINTS)] | None = None
    step: Positive | None = None


@dataclass(frozen=True)
class Range:
    """A range of numbers to search."""

    low: float
    high: float
    log: bool
    whole: bool  # only whole numbers
    step: float | None

    def values(self) -> list[float] | None:
        """Return all the values, or None if the range is continuous or has too many."""
        step = self.step or (1 if self.whole else None)
        if step is None or (self.high - self.low) / step >= MAX_POINTS:
            return None
        return [self.tidy(self.low + index * step) for index in range(round((self.high - self.low) / step) + 1)]

    def spread(self, count: int) -> list[float]:
        """Return `count` evenly spaced values from one end to the other, on a log scale if the range has one."""
        fractions = [index / (count - 1) for index in range(count)]
        if self.log:
            return [self.tidy(self.low * (self.high / self.low) ** fraction) for fraction in fractions]
        return [self.tidy(self.low + (self.high - self.low) * fraction) for fraction in fractions]

    def tidy(self, value: float) -> float:
        """Round a value and keep it in the range: 0.3 rather than 0.30000000000000004."""
        return round(value) if self.whole else min(self.high, max(self.low, float(f"{value:.12g}")))


Dimension = Range | list[Any]
Space = Mapping[str, Dimension]


def read_dimension(checker: Checker, given: object, path: KeyPath) -> Dimension:
    """Check one entry of `sweep.parameters`, and return its range or its list of choices."""
    if isinstance(given, list):
        return _distinct(to_plain(given), path)
    if not isinstance(given, dict) or not given.keys() & RANGE_KEYS:
        nested = f" A setting inside it is written '{path[-1]}.KEY'." if isinstance(given, dict) else ""
        raise bad_setting(path, f"give a list of choices, or a range such as {{min: 1e-4, max: 0.1}}.{nested}")
    settings = checker.settings(RangeSettings, given, path)
    _check_range(settings, path)
    # From 0 to 1 is a fraction. Whoever means only the two ends writes them as a list.
    is_fraction = (settings.min, settings.max) == (0, 1)
    whole = not is_fraction and all(isinstance(given.get(key), int | None) for key in ("min", "max", "step"))
    found = Range(settings.min, settings.max, settings.log, whole, settings.step)
    return _distinct(found.spread(settings.points), path) if settings.points else found


def values_of(dimension: Dimension) -> list[Any] | None:
    """Return all the values of a dimension, or None if they can't be listed."""
    return dimension.values() if isinstance(dimension, Range) else dimension


def size_of(space: Space) -> float:
    """Return the number of different points, which is infinite with a continuous range."""
    listed = [values_of(dimension) for dimension in space.values()]
    return math.prod(len(values) if values else math.inf for values in listed)


def grid_point(space: Space, number: int) -> Point:
    """Return the point of a grid with this number, counted from 0. The last key changes fastest."""
    point = {}
    for key in reversed(list(space)):
        values = values_of(space[key]) or []
        number, index = divmod(number, len(values))
        point[key] = values[index]
    return {key: point[key] for key in space}


def probes(space: Space, most: int) -> Iterator[Point]:
    """Yield the points at which to check a space before training: each choice, and each end of a range.

    They come in all combinations if there are at most `most` of those.
    """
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


def chooses_component(key: str, values: Sequence[object]) -> bool:
    """Whether sweeping `key` over `values` can change which component a section names."""
    is_section = is_component_section(key_path(key))
    return is_section or key.endswith(".name") or any(isinstance(value, dict) for value in values)


def _combinations(values: Mapping[str, Sequence[object]]) -> Iterator[Point]:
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


def _distinct(values: Sequence[object], path: KeyPath) -> list[object]:
    if not values:
        raise bad_setting(path, "the list of choices is empty.")
    seen = set()
    for label in map(yaml_io.dump_inline, values):
        if label in seen:
            raise bad_setting(path, f"{label} comes twice, which would train the same run twice.")
        seen.add(label)
    return list(values)
