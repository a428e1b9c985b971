"""The layout of a run's folder, and run.json."""

import itertools
import json
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from runner.aliases import JsonObject
from runner.config import yaml_io
from runner.errors import RunnerError, UsageError
from runner.plugins.snapshot import Snapshot
from runner.rundir.atomic import PARTIAL, delete, explaining_write_errors, strict_json, write_atomically
from runner.rundir.checkpoints import CheckpointStore
from runner.rundir.lock import OWNER_FILE, hold_lock, is_lock_file
from runner.rundir.metrics_log import MetricsLog
from runner.rundir.records import from_json

FORMAT_VERSION = 1
SOURCE = "source"
_MADE_BEFORE_RECORD = {"config.yaml", "metrics.jsonl", "checkpoints", "tensorboard", SOURCE}

Status = Literal["running", "paused", "crashed", "failed", "diverged", "stopped", "completed"]


@dataclass
class RunRecord:
    """The content of run.json: where a run came from, its settings, and how it stands."""

    name: str
    command: list[str]
    created: str
    versions: dict[str, str]
    hardware: JsonObject
    git: JsonObject | None
    data_fingerprint: JsonObject
    data_spec: JsonObject
    rows: dict[str, int | None]
    parameters: int
    weight_names: list[str | None]  # for each of the model's variables; None for a seed
    requested: JsonObject  # the config as first given, before `auto` was filled in
    config: JsonObject  # the config in force: config.yaml with the later changes
    status: Status = "running"
    stop_reason: str | None = None
    stopped_by: str | None = None  # the label of the hook that stopped the run
    diverged_at: int | None = None
    test: dict[str, float | None] | None = None
    test_step: int | None = None
    changes: list[JsonObject] = field(default_factory=list)
    resumes: list[JsonObject] = field(default_factory=list)
    inexact: list[str] = field(default_factory=list)  # why the promise of an exact resume doesn't hold
    parent: JsonObject | None = None
    time_spent: dict[str, float] = field(default_factory=dict)

    @property
    def latest_launch(self) -> JsonObject:
        """The `command`, `versions` and `hardware` of the latest resume, or else of the start."""
        first = {"command": self.command, "versions": self.versions, "hardware": self.hardware}
        return self.resumes[-1] if self.resumes else first


class RunFolder:
    """The files of the run at `path`. Making one doesn't touch the disk."""

    def __init__(self, path: Path) -> None:
        self.shown = path  # as the user wrote it, for messages
        self.path = path.absolute()  # a hook or a notebook may change the working directory
        self.record_file = self.path / "run.json"
        self.config_file = self.path / "config.yaml"
        self.stats_file = self.path / "stats.json"
        self.source = self.path / SOURCE
        self.log = MetricsLog(self.path / "metrics.jsonl")
        self.checkpoints = CheckpointStore(self.path / "checkpoints")

    @classmethod
    def make_fresh(cls, name: str) -> "RunFolder":
        """Create runs/<name>-<time>, with a number added if another process has taken that name."""
        slug = re.sub(r"[^\w.-]+", "-", name).strip("-.")[:60] or "run"
        stem = f"{slug}-{time.strftime('%Y%m%d-%H%M%S')}"
        for attempt in itertools.count(1):
            path = Path("runs", stem if attempt == 1 else f"{stem}-{attempt}")
            with explaining_write_errors(path):
                path.parent.mkdir(exist_ok=True)
                try:
                    path.mkdir()
                except FileExistsError:
                    continue
            break
        return cls(path)

    def holds_run(self) -> bool:
        """Return whether a run has been started in this folder."""
        return self.record_file.is_file()

    def require_unused(self) -> None:
        """Raise `UsageError` unless the folder is new, empty, or holds only the leftovers of a killed start."""
        if self.holds_run():
            raise UsageError(f"{self.shown} already holds a run. Continue it with --resume, or choose another folder.")
        if self.path.exists() and not self.path.is_dir():
            raise UsageError(f"{self.shown} is a file. Choose a new or empty folder.")
        names = {path.name for path in self.path.glob("*") if not path.name.endswith(PARTIAL)}
        leftovers = _MADE_BEFORE_RECORD if OWNER_FILE in names else set()
        if not all(map(is_lock_file, names - leftovers)):
            raise UsageError(f"{self.shown} isn't empty and holds no run. Choose a new or empty folder.")

    def create(self, record: RunRecord, plugins: Snapshot, diff: bytes) -> None:
        """Write a new run's config, the copies of its `plugins`, git's `diff` and its `record`.

        The record comes last, since the folder is a run from then on.
        """
        header = "# Every setting of this run, with defaults filled in. `runner train` on this file repeats it.\n"
        write_atomically(self.config_file, (header + yaml_io.dump(record.config)).encode())
        self.write_source(plugins.files() | ({"uncommitted.diff": diff} if diff else {}))
        self.write_record(record)

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Create the folder for a new run, clear it of leftovers, and hold its lock during the block."""
        self.require_unused()
        with explaining_write_errors(self.shown):
            self.path.mkdir(parents=True, exist_ok=True)
        with hold_lock(self.path):
            self.require_unused()  # another process may have been quicker
            self._clear_leftovers()
            try:
                yield
            finally:
                if not self.holds_run():
                    self._clear_leftovers()

    def _clear_leftovers(self) -> None:
        for name in _MADE_BEFORE_RECORD:
            delete(self.path / name)

    def write_source(self, files: dict[str, bytes]) -> None:
        """Write `files`, given by their relative names, into source/."""
        for name, content in files.items():
            with explaining_write_errors(self.source):
                (self.source / name).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self.source / name, content)

    def write_record(self, record: RunRecord) -> None:
        """Replace run.json with `record`."""
        text = strict_json({"format_version": FORMAT_VERSION} | asdict(record), indent=2)
        write_atomically(self.record_file, f"{text}\n".encode())

    def read_record(self) -> RunRecord:
        """Read run.json, or raise an error that says why it can't be read."""
        if not self.holds_run():
            raise UsageError(f"{self.shown} holds no run. {self._advice()}".strip())
        try:
            saved = json.loads(self.record_file.read_bytes())
            if saved["format_version"] > FORMAT_VERSION:
                raise UsageError(
                    f"{self.shown} has format_version {saved['format_version']}, and this version of runner reads up "
                    f"to {FORMAT_VERSION}. Upgrade tf-runner to open it."
                )
            return from_json(RunRecord, saved)
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise RunnerError(f"Can't read {self.shown / 'run.json'}: {error}.") from error

    def _advice(self) -> str:
        """Return a sentence on where the run that the user meant may be, or nothing."""
        if self.path.is_file():
            return "Give the run's folder, not a file."
        if (self.path / "sweep.json").is_file():
            return f"It holds a sweep, so give a trial's run. `runner stats {self.shown}` names the best."
        around = self.shown if self.path.is_dir() else self.shown.parent
        runs = sorted(around.glob("*/run.json"), key=lambda path: path.stat().st_mtime)
        return f"The newest run in {around} is {runs[-1].parent}." if runs else ""
