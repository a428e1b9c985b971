"""The layout of a sweep's folder, sweep.json and trials.json."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TypeVar

from runner.aliases import JsonObject
from runner.errors import RunnerError, UsageError
from runner.rundir.atomic import PARTIAL, strict_json, write_atomically
from runner.rundir.folder import SOURCE, RunFolder
from runner.rundir.guard import FolderGuard
from runner.rundir.lock import is_held
from runner.rundir.migration import FORMAT_VERSION, migrate
from runner.validation import from_json

TRIAL_ENDS = ("completed", "pruned", "diverged", "failed")
_COORDINATORS = ".launches"

Read = TypeVar("Read")


@dataclass
class SweepRecord:
    """The content of sweep.json. Only the number of trials ever changes."""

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
    provenance: JsonObject
    checked: JsonObject  # the `point` that was built before the start, and its `data_fingerprint`
    document: JsonObject  # the config, frozen
    fixed: JsonObject = field(default_factory=dict)  # further settings of every trial, by dotted key
    resolved: dict[str, JsonObject] = field(default_factory=dict)  # of each preset, such as its revision
    environment: dict[str, str] = field(default_factory=dict)  # as in a run
    format_version: int = FORMAT_VERSION

    @property
    def is_to_target(self) -> bool:
        """Whether the objective is the seconds or the steps that a run takes to reach a target."""
        return self.objective.endswith("_to_target")


@dataclass
class Trial:
    """One point of the search space, and its result."""

    number: int
    parameters: JsonObject
    launch: str  # the id of the coordinator that runs it, or ran it last
    status: str = "running"  # until it is one of TRIAL_ENDS
    value: float | None = None  # the mean of those `values` that there are
    values: list[int | float | None] = field(default_factory=list)  # for each run that has ended
    diverged_runs: int = 0
    steps: int = 0
    seconds: float = 0.0
    reason: str | None = None


class SweepFolder:
    """The files of the sweep at `path`. Making one doesn't touch the disk."""

    def __init__(self, path: Path) -> None:
        self.shown = path
        self.path = path.absolute()
        self.guard = FolderGuard(self.shown)
        self.record_file = self.path / "sweep.json"
        self.trials_file = self.path / "trials.json"
        self.journal_file = self.path / "journal.log"
        self.best_file = self.path / "best.yaml"
        self.source = self.path / SOURCE
        self.coordinators = self.path / _COORDINATORS  # a locked folder for each process that runs trials
        self.lock_file = self.coordinators / "journal.lock"

    def holds_sweep(self) -> bool:
        """Return whether a sweep has been started in this folder."""
        return self.record_file.is_file()

    def require_unused(self) -> None:
        """Raise `UsageError` unless the folder is new, empty, or holds only the leftovers of a killed start."""
        if self.holds_sweep():
            raise UsageError(
                f"{self.shown} already holds a sweep. Continue it with --resume, or choose another folder."
            )
        if self.path.exists() and not self.path.is_dir():
            raise UsageError(f"{self.shown} is a file. Choose a new or empty folder.")
        names = {path.name for path in self.path.glob("*") if not path.name.endswith(PARTIAL)}
        if names - ({_COORDINATORS, SOURCE} if _COORDINATORS in names else set()):
            raise UsageError(f"{self.shown} isn't empty and holds no sweep. Choose a new or empty folder.")

    def runs(self, number: int, seeds: list[int] | None) -> list[RunFolder]:
        """Return the folders of trial `number`: one for each of `seeds`, or a single one. They may not exist yet."""
        trial = Path("trials", f"{number:03d}")
        runs = [trial / f"seed-{seed}" for seed in seeds] if seeds else [trial]
        return [RunFolder(self.path / run, self.shown / run) for run in runs]

    def coordinator_states(self) -> dict[str, bool]:
        """Return whether each coordinator is alive, by its id. One that has exited cleanly isn't listed."""
        return {path.name: is_held(path) for path in self.coordinators.glob("*") if path.is_dir()}

    def write_record(self, record: SweepRecord) -> None:
        """Replace sweep.json with `record`."""
        text = strict_json({"format_version": record.format_version} | asdict(record), indent=2)
        self._write(self.record_file, text, durable=True)

    def read_record(self) -> SweepRecord:
        """Read sweep.json, or raise an error that says why it can't be read."""
        return self._read(self.record_file, lambda saved: from_json(SweepRecord, migrate(saved, self.shown)))

    def write_trials(self, trials: list[str]) -> None:
        """Replace trials.json, the copy of the journal's results that spares readers the import of Optuna.

        The `trials` are JSON already, so that each is encoded once and not after every other.
        """
        text = f'{{"format_version": {FORMAT_VERSION}, "trials": [{", ".join(trials)}]}}'
        self._write(self.trials_file, text, durable=False)

    def read_trials(self) -> list[Trial]:
        """Return the trials that have begun, in the order of their numbers."""
        if not self.trials_file.exists():
            return []
        fix = f" `runner resume {self.shown}` writes it again."
        return self._read(self.trials_file, lambda saved: [from_json(Trial, each) for each in saved["trials"]], fix)

    def _read(self, file: Path, convert: Callable[[JsonObject], Read], fix: str = "") -> Read:
        try:
            return convert(json.loads(file.read_bytes()))
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise RunnerError(f"Can't read {self.shown / file.name}: {error}.{fix}") from error

    def _write(self, file: Path, text: str, durable: bool) -> None:
        with self.guard.writing(file):
            write_atomically(file, f"{text}\n".encode(), durable=durable)
