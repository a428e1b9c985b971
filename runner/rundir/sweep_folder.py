"""The layout of a sweep's folder, sweep.json and trials.json."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, TypeVar

from runner.errors import RunnerError, UsageError
from runner.rundir.atomic import PARTIAL, strict_json, write_atomically
from runner.rundir.folder import SOURCE, RunFolder
from runner.rundir.lock import is_held

FORMAT_VERSION = 1
FINISHED = ("completed", "pruned", "diverged", "failed")
_LAUNCHES = ".launches"

Read = TypeVar("Read")
Saved = TypeVar("Saved", "SweepRecord", "Trial")


@dataclass
class SweepRecord:
    """sweep.json. Only the number of trials ever changes."""

    name: str
    method: str
    total: int
    seeds: list[int] | None
    objective: str
    mode: str
    prune: bool
    jobs: int
    threads: int
    onednn: bool
    provenance: dict[str, Any]
    checked: dict[str, Any]  # the `point` that was built before the start, and its `data_fingerprint`
    document: dict[str, Any]  # the config, frozen

    @property
    def is_to_target(self) -> bool:
        return self.objective.endswith("_to_target")


@dataclass
class Trial:
    """A point of the search, and what came of it."""

    number: int
    parameters: dict[str, Any]
    launch: str  # the one that has it, or had it last
    status: str = "running"  # until it is one of FINISHED
    value: float | None = None  # the mean of those `values` that there are
    values: list[float | None] = field(default_factory=list)  # for each run that has ended
    diverged_runs: int = 0
    steps: int = 0
    seconds: float = 0.0
    reason: str | None = None


class SweepFolder:
    def __init__(self, path: Path) -> None:
        self.shown = path
        self.path = path.absolute()
        self.record_file = self.path / "sweep.json"
        self.trials_file = self.path / "trials.json"
        self.journal_file = self.path / "journal.log"
        self.best_file = self.path / "best.yaml"
        self.source = self.path / SOURCE
        self.launches = self.path / _LAUNCHES  # a locked folder for each `runner sweep` at work
        self.lock_file = self.launches / "journal.lock"

    def holds_sweep(self) -> bool:
        return self.record_file.is_file()

    def require_unused(self) -> None:
        """Refuse a folder that holds anything but what a start writes before sweep.json."""
        if self.holds_sweep():
            raise UsageError(
                f"{self.shown} already holds a sweep. Continue it with --resume, or choose another folder."
            )
        if self.path.exists() and not self.path.is_dir():
            raise UsageError(f"{self.shown} is a file. Choose a new or empty folder.")
        names = {path.name for path in self.path.glob("*") if not path.name.endswith(PARTIAL)}
        if names - ({_LAUNCHES, SOURCE} if _LAUNCHES in names else set()):
            raise UsageError(f"{self.shown} isn't empty and holds no sweep. Choose a new or empty folder.")

    def runs(self, number: int, seeds: list[int] | None) -> list[RunFolder]:
        """Where a trial's runs are, or will be."""
        trial = self.path / "trials" / f"{number:03d}"
        runs = [RunFolder(trial / f"seed-{seed}") for seed in seeds] if seeds else [RunFolder(trial)]
        for run in runs:
            run.shown = self.shown / run.path.relative_to(self.path)
        return runs

    def launch_states(self) -> dict[str, bool]:
        """Whether each is alive. One that ends in order removes its folder."""
        return {path.name: is_held(path) for path in self.launches.glob("*") if path.is_dir()}

    def write_record(self, record: SweepRecord) -> None:
        _write(self.record_file, asdict(record), durable=True)

    def read_record(self) -> SweepRecord:
        return self._read(self.record_file, lambda saved: _from_json(SweepRecord, saved))

    def write_trials(self, trials: list[Trial]) -> None:
        """A copy of what the journal holds, for readers: Optuna takes too long to import."""
        _write(self.trials_file, {"trials": list(map(vars, trials))}, durable=False)

    def read_trials(self) -> list[Trial]:
        if not self.trials_file.exists():
            return []
        fix = f" `runner resume {self.shown}` writes it anew."
        return self._read(self.trials_file, lambda saved: [_from_json(Trial, each) for each in saved["trials"]], fix)

    def _read(self, file: Path, convert: Callable[[Any], Read], fix: str = "") -> Read:
        try:
            saved = json.loads(file.read_bytes())
            if saved["format_version"] > FORMAT_VERSION:
                raise UsageError(
                    f"{self.shown} is a sweep of format_version {saved['format_version']}, and this version of "
                    f"runner reads up to {FORMAT_VERSION}. Upgrade tf-runner to open it."
                )
            return convert(saved)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise RunnerError(f"Can't read {self.shown / file.name}: {error}.{fix}") from error


def _write(file: Path, content: dict[str, Any], durable: bool) -> None:
    text = strict_json({"format_version": FORMAT_VERSION} | content, indent=2 if durable else None)
    write_atomically(file, f"{text}\n".encode(), durable=durable)


def _from_json(kind: type[Saved], saved: dict[str, Any]) -> Saved:
    return kind(**{each.name: saved[each.name] for each in fields(kind) if each.name in saved})
