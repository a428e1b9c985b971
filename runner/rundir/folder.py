"""The layout of a run's folder, and run.json."""

import itertools
import json
import re
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Literal

from runner.config import yaml_io
from runner.errors import RunnerError, UsageError
from runner.plugins.snapshot import Snapshot
from runner.rundir.atomic import PARTIAL, explaining_write_errors, strict_json, write_atomically
from runner.rundir.checkpoints import CheckpointStore
from runner.rundir.lock import LOCK_FILE, OWNER_FILE, hold_lock
from runner.rundir.metrics_log import MetricsLog

FORMAT_VERSION = 1
SOURCE = "source"
_MADE_BEFORE_RECORD = {"config.yaml", "metrics.jsonl", "checkpoints", "tensorboard", SOURCE}

Status = Literal["running", "paused", "crashed", "failed", "diverged", "stopped", "completed"]


@dataclass
class RunRecord:
    """run.json."""

    name: str
    command: list[str]
    created: str
    versions: dict[str, str]
    hardware: dict[str, Any]
    git: dict[str, Any] | None
    data_fingerprint: dict[str, Any]
    data_spec: dict[str, Any]
    rows: dict[str, int | None]
    parameters: int
    weight_names: list[str | None]  # for each of the model's variables; None for a seed
    requested: dict[str, Any]  # the config as first given, before `auto` was filled in
    config: dict[str, Any]  # the config in force: config.yaml with the later changes
    status: Status = "running"
    stop_reason: str | None = None
    stopped_by: str | None = None  # the label of the hook that stopped the run
    diverged_at: int | None = None
    test: dict[str, float | None] | None = None
    test_step: int | None = None
    changes: list[dict[str, Any]] = field(default_factory=list)
    resumes: list[dict[str, Any]] = field(default_factory=list)
    inexact: list[str] = field(default_factory=list)  # why the promise of an exact resume doesn't hold
    parent: dict[str, Any] | None = None
    time_spent: dict[str, float] = field(default_factory=dict)

    @property
    def latest_launch(self) -> dict[str, Any]:
        first = {"command": self.command, "versions": self.versions, "hardware": self.hardware}
        return self.resumes[-1] if self.resumes else first


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.shown = path  # as the user wrote it
        self.path = path.absolute()  # a hook or a notebook may change the working directory
        self.record_file = self.path / "run.json"
        self.config_file = self.path / "config.yaml"
        self.stats_file = self.path / "stats.json"
        self.source = self.path / SOURCE
        self.log = MetricsLog(self.path / "metrics.jsonl")
        self.checkpoints = CheckpointStore(self.path / "checkpoints")

    @classmethod
    def make_fresh(cls, name: str) -> "RunFolder":
        """Make runs/<name>-<time>, which no other process can have."""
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
        return self.record_file.is_file()

    def require_unused(self) -> None:
        """Refuse a folder that holds anything but the remains of a start that was killed before run.json."""
        if self.holds_run():
            raise UsageError(f"{self.shown} already holds a run. Continue it with --resume, or choose another folder.")
        if self.path.exists() and not self.path.is_dir():
            raise UsageError(f"{self.shown} is a file. Choose a new or empty folder.")
        names = {path.name for path in self.path.glob("*") if not path.name.endswith(PARTIAL)}
        if names - {LOCK_FILE, OWNER_FILE} - (_MADE_BEFORE_RECORD if OWNER_FILE in names else set()):
            raise UsageError(f"{self.shown} isn't empty and holds no run. Choose a new or empty folder.")

    def create(self, record: RunRecord, plugins: Snapshot, diff: bytes) -> None:
        """Write a new run's files, run.json last: the folder is a run from then on."""
        header = "# Every setting of this run, with defaults filled in. `runner train` on this file repeats it.\n"
        write_atomically(self.config_file, (header + yaml_io.dump(record.config)).encode())
        self.write_source(plugins.files() | ({"uncommitted.diff": diff} if diff else {}))
        self.write_record(record)

    @contextmanager
    def claim(self) -> Iterator[None]:
        """Make the folder if need be, lock it, and empty it of what `require_unused` lets pass."""
        self.require_unused()
        with explaining_write_errors(self.shown):
            self.path.mkdir(parents=True, exist_ok=True)
        with hold_lock(self.path):
            self.require_unused()  # another process may have been quicker
            self._clear_remains()
            try:
                yield
            finally:
                if not self.holds_run():
                    self._clear_remains()

    def _clear_remains(self) -> None:
        for name in _MADE_BEFORE_RECORD:
            shutil.rmtree(self.path / name, ignore_errors=True)
            (self.path / name).unlink(missing_ok=True)

    def write_source(self, files: dict[str, bytes]) -> None:
        for name, content in files.items():
            with explaining_write_errors(self.source):
                (self.source / name).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self.source / name, content)

    def write_record(self, record: RunRecord) -> None:
        text = strict_json({"format_version": FORMAT_VERSION} | asdict(record), indent=2)
        write_atomically(self.record_file, f"{text}\n".encode())

    def read_record(self) -> RunRecord:
        if not self.holds_run():
            raise UsageError(f"{self.shown} holds no run. {self._advice()}".strip())
        try:
            saved = json.loads(self.record_file.read_bytes())
            if saved["format_version"] > FORMAT_VERSION:
                raise UsageError(
                    f"{self.shown} has format_version {saved['format_version']}, and this version of runner reads up "
                    f"to {FORMAT_VERSION}. Upgrade tf-runner to open it."
                )
            return RunRecord(**{each.name: saved[each.name] for each in fields(RunRecord) if each.name in saved})
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise RunnerError(f"Can't read {self.shown / 'run.json'}: {error}.") from error

    def _advice(self) -> str:
        if self.path.is_file():
            return "Give the run's folder, not a file."
        if (self.path / "sweep.json").is_file():
            return f"It holds a sweep, so give a trial's run. `runner stats {self.shown}` names the best."
        around = self.shown if self.path.is_dir() else self.shown.parent
        runs = sorted(around.glob("*/run.json"), key=lambda path: path.stat().st_mtime)
        return f"The newest run in {around} is {runs[-1].parent}." if runs else ""
