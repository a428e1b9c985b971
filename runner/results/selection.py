"""Choosing among runs by their settings, results and tags."""

import operator
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from runner.config.values import flatten, show
from runner.errors import UsageError, suggest
from runner.results.folds import best_row
from runner.results.summary import Summary
from runner.results.sweep_summary import metric_at_best

_OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "<=": operator.le,
    ">=": operator.ge,
    "!=": operator.ne,
    "==": operator.eq,
    "=": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
}
_WORDS = {"none": "null", "~": "null", "yes": "true", "no": "false"}


@dataclass(frozen=True)
class Condition:
    """A test of one value of a run, such as `optimizer.learning_rate<1e-3`."""

    key: str
    sign: str
    value: str

    @classmethod
    def parse(cls, text: str) -> "Condition":
        """Read what was given to --where."""
        match = re.fullmatch(rf"\s*([^<>=!]+?)\s*({'|'.join(_OPERATORS)})\s*([^<>=\s].*?)\s*", text)
        if not match:
            raise UsageError(f"--where {text}: write a key, one of = != < <= > >=, and a value, all in quotes.")
        condition = cls(match[1], match[2], match[3].strip("'\""))
        if condition.is_ordering and _number(condition.value) is None:
            raise UsageError(f"--where {text}: {condition.sign} needs a number. For several tests, repeat --where.")
        return condition

    @property
    def is_ordering(self) -> bool:
        """Whether it asks for more or less, which only numbers can be."""
        return self.sign[0] in "<>"

    def holds(self, values: Mapping[str, object]) -> bool:
        """Whether a run with these values passes. One that lacks the key counts as having null."""
        found = values.get(self.key, values.get(f"{self.key}.name"))
        numbers = _number(show(found)), _number(self.value)
        if None not in numbers:
            return _OPERATORS[self.sign](*numbers)
        return not self.is_ordering and _OPERATORS[self.sign](_spelled(show(found)), _spelled(self.value))


@dataclass(frozen=True)
class Selection:
    """The runs that pass every condition and have every tag."""

    conditions: Sequence[Condition] = ()
    tags: Sequence[str] = ()
    top: int | None = None  # how many ranks to keep

    def passing(self, summaries: Sequence[Summary]) -> list[bool]:
        """Return for each run whether it is chosen. A key or a tag that no run has is taken for a mistake."""
        values = [_values(each) if self.conditions else {} for each in summaries]
        tags = [{tag.casefold() for tag in each["tags"]} for each in summaries]
        keys = dict.fromkeys(key.removesuffix(".name") for each in values for key in each)
        for key in (each.key for each in self.conditions if each.key.removesuffix(".name") not in keys):
            meant = next((each for each in keys if each.endswith(f".{key}")), key)
            raise UsageError(f"--where: no run has {key!r}. {suggest(meant, keys)}")
        for tag in (each for each in self.tags if not any(each.casefold() in own for own in tags)):
            raise UsageError(f"--tag: no run has {tag!r}. {suggest(tag, sorted(set().union(*tags)))}")
        wanted = {tag.casefold() for tag in self.tags}
        pairs = zip(values, tags, strict=True)
        return [wanted <= own and all(each.holds(found) for each in self.conditions) for found, own in pairs]


def _values(summary: Summary) -> dict[str, object]:
    """Return a run's settings, and its results: `status`, `best`, `test.accuracy`, `val_loss` and so on."""
    results = {key: summary[key] for key in ("status", "step", "seconds")} | {"test": summary["test"] or {}}
    results |= {"logged": summary["logged"]} if summary.get("logged") else {}
    scores = {name: metric_at_best(summary, name) for name in best_row(summary) if name.startswith("val_")}
    settings = {key: value for key, value in summary["config"].items() if key != "tags"}
    return flatten(settings | results) | scores | {"best": (summary["best"] or {}).get("value")}


def _number(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return None


def _spelled(text: str) -> str:
    plain = re.sub(r"[\s'\"]", "", text).casefold()
    return _WORDS.get(plain, plain)
