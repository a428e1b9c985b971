"""Comparing runs: ranking them, grouping their seeds, and finding the settings that differ."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from pathlib import Path

from runner.aliases import JsonObject
from runner.config.values import NO_MONITOR
from runner.errors import RunnerError, UsageError
from runner.results.folds import mean_and_spread
from runner.results.selection import Selection
from runner.results.summary import Summary, comparable_settings, summarize
from runner.results.sweep_summary import metric_at_best
from runner.rundir.folder import RunFolder
from runner.rundir.sweep_folder import SweepFolder

_SCALARS = ("name", "status", "step", "seconds", "test", "seconds_to_target", "steps_to_target", "tags")
_ALL = Selection()


@dataclass
class ComparedRun:
    """One run of a comparison."""

    path: Path
    summary: Summary
    settings: JsonObject  # by dotted key, without the name, the tags and the seed
    seed: int
    best: float | None = None  # of the comparison's metric


@dataclass
class SeedGroup:
    """Runs that differ in nothing but their seed, best first."""

    runs: list[ComparedRun]

    def best(self) -> tuple[float | None, float | None]:
        """Return the mean and the standard deviation of the runs' best values."""
        return mean_and_spread([run.best for run in self.runs])

    def test(self, metric: str) -> tuple[float | None, float | None]:
        """Return the mean and the standard deviation of `metric` on the test split."""
        return mean_and_spread([(run.summary["test"] or {}).get(metric) for run in self.runs])


@dataclass
class Comparison:
    """Groups of runs, ranked by `monitor`, with the errors of the folders that couldn't be read."""

    monitor: str
    mode: str
    groups: list[SeedGroup]  # best first
    keys: list[str]  # the settings that differ
    unreadable: dict[str, str]
    warnings: list[str]

    @cached_property
    def runs(self) -> list[ComparedRun]:
        """Every run, in the order of the groups."""
        return [run for group in self.groups for run in group.runs]

    @cached_property
    def test_metrics(self) -> list[str]:
        """The names of the test metrics that any run has."""
        return list(dict.fromkeys(name for run in self.runs for name in run.summary["test"] or ()))

    def settings_of(self, run: ComparedRun) -> JsonObject:
        """Return the values in `run` of the settings that differ."""
        return {key: run.settings.get(key) for key in self.keys}

    def to_json(self) -> JsonObject:
        """Return what `runner compare --json` prints."""
        ranked = list(enumerate(self.groups, start=1))
        return {
            "monitor": self.monitor,
            "mode": self.mode,
            "settings": self.keys,
            "runs": [{"rank": rank} | self._run_to_json(run) for rank, group in ranked for run in group.runs],
            "groups": [{"rank": rank} | self._group_to_json(group) for rank, group in ranked],
            "unreadable": [{"path": path, "error": error} for path, error in self.unreadable.items()],
        }

    def _run_to_json(self, run: ComparedRun) -> JsonObject:
        found = {"path": str(run.path), "seed": run.seed, "best": run.best, "settings": self.settings_of(run)}
        return found | {name: run.summary[name] for name in _SCALARS}

    def _group_to_json(self, group: SeedGroup) -> JsonObject:
        def named(pair: tuple[float | None, float | None]) -> dict[str, float | None]:
            return {"mean": pair[0], "spread": pair[1]}

        return {
            "paths": [str(run.path) for run in group.runs],
            "seeds": [run.seed for run in group.runs],
            "settings": self.settings_of(group.runs[0]),
            "best": named(group.best()),
            "test": {metric: named(group.test(metric)) for metric in self.test_metrics},
        }


def compare(paths: Sequence[Path], selection: Selection = _ALL) -> Comparison:
    """Compare the runs at `paths`, by the metric that most of them monitor.

    A path is a run, a sweep, or a folder of those. Raises `UsageError` if no run can be read.
    """
    entries, unreadable = [], {}
    for path in _each_once(run for given in paths for run in _runs_in(given)):
        try:
            entries.append(_read(path))
        except RunnerError as error:
            unreadable[str(path)] = str(error)
        except (OSError, LookupError, TypeError, AttributeError, ValueError) as error:
            unreadable[str(path)] = f"Can't read {path}: it is damaged ({type(error).__name__}: {error})."
    if not entries:
        raise UsageError("\n".join(["There is no run to compare.", *unreadable.values()]))
    found, entries = len(entries), list(compress(entries, selection.passing([each.summary for each in entries])))
    if not entries:
        raise UsageError(f"None of the {found:,} runs passes every --where and has every --tag.")
    monitors = Counter((entry.summary["monitor"], entry.summary["mode"]) for entry in entries)
    validated = all("val_loss" in row for entry in entries for row in entry.summary["history"][-1:])
    last_resort = "val_loss" if validated else "loss", "min"
    monitor, mode = next((pair for pair, _ in monitors.most_common() if pair[0] != NO_MONITOR), last_resort)
    for entry in entries:
        entry.best = metric_at_best(entry.summary, monitor)
    groups = _ranked_groups(entries, mode)[: selection.top]
    kept = {run.path for group in groups for run in group.runs}
    differing = _differing([entry for entry in entries if entry.path in kept])
    return Comparison(monitor, mode, groups, differing, unreadable, _warnings(entries, monitor))


def _runs_in(path: Path) -> list[Path]:
    """Return the runs that `path` stands for: itself, a sweep's trials, or those directly in a folder."""
    if RunFolder(path).holds_run():
        return [path]
    patterns = ("trials/*", "trials/*/seed-*") if SweepFolder(path).holds_sweep() else ("*",)
    inside = sorted(each for pattern in patterns for each in path.glob(pattern))
    found = [each for each in inside if RunFolder(each).holds_run() or SweepFolder(each).holds_sweep()]
    return [run for each in found for run in _runs_in(each)] or [path]


def _each_once(paths: Iterator[Path]) -> list[Path]:
    return list({path.resolve(): path for path in paths}.values())


def _read(path: Path) -> ComparedRun:
    folder = RunFolder(path)
    summary = summarize(folder)
    settings = comparable_settings(summary, folder)
    if sources := sorted(folder.source.rglob("*.py")):  # the same config on edited code is another experiment
        settings["plugins.code"] = hashlib.sha256(b"\0".join(map(Path.read_bytes, sources))).hexdigest()[:8]
    if steps := {change["step"] for change in summary["changes"] if change["key"] != "tags"}:
        settings["changed_at_steps"] = sorted(steps)  # and so is the same config, reached by a change halfway
    return ComparedRun(path, summary, settings, settings.pop("seed"))


def _data_of(entry: ComparedRun) -> str:
    return json.dumps(entry.summary["provenance"]["data_fingerprint"], sort_keys=True)


def _ranked_groups(entries: list[ComparedRun], mode: str) -> list[SeedGroup]:
    def worse(value: float | None) -> tuple[bool, float]:
        return value is None, (value or 0) * (1 if mode == "min" else -1)

    groups: dict[tuple[str, int], SeedGroup] = {}
    repeats: Counter[tuple[str, int]] = Counter()  # a seed that is run again is no further sample
    for entry in sorted(entries, key=lambda entry: worse(entry.best)):
        alike = json.dumps(entry.settings, sort_keys=True) + _data_of(entry)
        groups.setdefault((alike, repeats[alike, entry.seed]), SeedGroup([])).runs.append(entry)
        repeats[alike, entry.seed] += 1
    return sorted(groups.values(), key=lambda group: worse(group.best()[0]))


def _differing(entries: list[ComparedRun]) -> list[str]:
    """Return the keys of the settings that differ between runs.

    A setting that some runs lack only because they use another component is left out: that one's name differs.
    """
    keys = []
    for key in dict.fromkeys(key for entry in entries for key in entry.settings):
        having = [entry for entry in entries if key in entry.settings]
        varies = any(entry.settings[key] != having[0].settings[key] for entry in having)
        names = {_component_of(key, entry) for entry in having}
        if varies or any(key not in entry.settings and _component_of(key, entry) in names for entry in entries):
            keys.append(key)
    return keys


def _component_of(key: str, entry: ComparedRun) -> tuple[str, ...]:
    """Return the names of the components that `key` lies within."""
    parts = key.split(".")
    owners = (".".join([*parts[:depth], "name"]) for depth in range(1, len(parts)))
    return tuple(str(entry.settings.get(owner)) for owner in owners if owner != key)


def _warnings(entries: list[ComparedRun], monitor: str) -> list[str]:
    warnings = []
    if others := sorted({entry.summary["monitor"] for entry in entries} - {monitor, NO_MONITOR}):
        warnings.append(f"Some runs monitor {', '.join(others)}. All are ranked by {monitor} at their best checkpoint.")
    if any(entry.summary["monitor"] == NO_MONITOR for entry in entries):
        warnings.append(f"Runs with `monitor: none` have no best checkpoint, and are ranked by their last {monitor}.")
    if len(set(map(_data_of, entries))) > 1:
        warnings.append("The runs differ in their data, so their scores may not be comparable.")
    return warnings
