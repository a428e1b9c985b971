"""The layout of a run's folder."""

import itertools
import json
import re
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path

from runner import secrets
from runner.aliases import JsonObject
from runner.config import yaml_io
from runner.config.document import Document
from runner.errors import RunnerError, UsageError
from runner.plugins import trust
from runner.plugins.snapshot import Snapshot
from runner.plugins.user_code import failure_reason
from runner.rundir import privacy, urls
from runner.rundir.atomic import (
    PARTIAL,
    advising_resume,
    delete,
    explaining_write_errors,
    strict_json,
    write_atomically,
)
from runner.rundir.checkpoints import CheckpointStore
from runner.rundir.guard import FolderGuard
from runner.rundir.lock import OWNER_FILE, hold_lock, is_lock_file
from runner.rundir.metrics_log import MetricsLog
from runner.rundir.migration import migrate
from runner.rundir.run_record import RunRecord
from runner.validation import from_json

SOURCE = "source"
_FOLDS = "folds"
_STAGES = "stages"
_BLEND = "blend"
_INNER = (f"{_FOLDS}/*/", f"{_STAGES}/[0-9]*/", "trials/*/", "seed-*/")
_MODEL_FILES = "model"  # a folder in source/
_BACKUP = "run.json.bak"
STARTING = f".start{PARTIAL}"  # tells a start that was killed from a run that has lost its run.json
_MADE_BEFORE_RECORD = {"config.yaml", "metrics.jsonl", "checkpoints", "tensorboard", SOURCE, _FOLDS, _STAGES, _BACKUP}
_CALLBACKS = "callbacks"
OWN_NAMES = _MADE_BEFORE_RECORD - {_FOLDS, _STAGES} | {
    *("run.json", "stats.json", "held_out.safetensors", "media", "mlflow", "results.json", _CALLBACKS, _BLEND),
    *("machine.jsonl", "mirror.json"),
}


class DamagedRecordError(RunnerError):
    """A run's run.json is missing or can't be read. `damage` says so without the advice."""

    def __init__(self, damage: str, advice: str) -> None:
        super().__init__(f"{damage} {advice}")
        self.damage = damage


class RunFolder:
    """The files of the run at `path`. Making one doesn't touch the disk."""

    # In source/, for a run of `runner.fit`: the description of the call, and the model.
    SCRIPT_FILE = "script.json"
    SCRIPT_MODEL_FILE = "model.keras"

    def __init__(self, path: Path, shown: Path | None = None) -> None:
        self.shown = shown or urls.shown(path)  # as the user wrote it, for messages
        self.path = path.absolute()  # a hook or a notebook may change the working directory
        self.record_file = self.path / "run.json"
        self.backup_file = self.path / _BACKUP
        self.config_file = self.path / "config.yaml"
        self.stats_file = self.path / "stats.json"
        self.machine_file = self.path / "machine.jsonl"
        self.held_out_file = self.path / "held_out.safetensors"
        self.source = self.path / SOURCE
        self.script_file = self.source / self.SCRIPT_FILE
        self.callback_files = self.path / _CALLBACKS
        self.script_model_file = self.source / self.SCRIPT_MODEL_FILE
        self.folds_folder = self.path / _FOLDS
        self.blend_folder = self.path / _BLEND
        self.blend_file = self.blend_folder / "weights.json"
        self.stages_folder = self.path / _STAGES
        self.results_file = self.path / "results.json"  # a script's flags, and the numbers that it has reported
        self.script_files = self.path / "files"  # what the script of a trial or a fork has written
        self.guard = FolderGuard(self.shown)
        self.log = MetricsLog(self.path / "metrics.jsonl", self.guard)
        self.checkpoints = CheckpointStore(self.path / "checkpoints", self.guard)

    @classmethod
    def for_new_run(cls, run_dir: Path | None, name: str, numbered: bool = False) -> "RunFolder":
        """Return `run_dir`, or else create runs/<name>-<time> or the next runs/<name>-<number>, ahead of others."""
        if run_dir:
            return cls(run_dir)
        slug = re.sub(r"[^\w.-]+", "-", name).strip("-.")[:60] or "run"
        stem = slug if numbered else f"{slug}-{time.strftime('%Y%m%d-%H%M%S')}"
        ends = (each.name.removeprefix(f"{stem}-") for each in Path("runs").glob(f"{stem}-*"))
        for attempt in itertools.count(1 + max((int(end) for end in ends if end.isdecimal()), default=0)):
            path = Path("runs", stem if attempt == 1 and not numbered else f"{stem}-{attempt}")
            with explaining_write_errors(path):
                path.parent.mkdir(exist_ok=True)
                try:
                    path.mkdir()
                except FileExistsError:
                    continue
            break
        return cls(path)

    def holds_run(self) -> bool:
        """Return whether a run has been started in this folder, even if it has lost its run.json since."""
        if self.record_file.is_file():
            return True
        has_run_files = self.backup_file.is_file() or self.checkpoints.exist() or self.fold(1).record_file.is_file()
        return has_run_files and not (self.path / STARTING).exists()

    def has_folds(self) -> bool:
        """Return whether this is a cross-validation, which holds an ordinary run for each fold and no weights."""
        return self.folds_folder.is_dir()

    def fold(self, number: int) -> "RunFolder":
        """Return the folder of a fold, counted from 1."""
        return RunFolder(self.folds_folder / str(number), self.shown / _FOLDS / str(number))

    @property
    def mean_file(self) -> Path:
        """The results of the folds' mean, or of the blend."""
        return (self.folds_folder if self.has_folds() else self.blend_folder) / "mean.json"

    def fitted_file(self, number: int) -> Path:
        """Return the file of a fold's trees and linear models. A single split counts as the fold 1."""
        return self.blend_folder / f"{number}.safetensors"

    def runs_script(self) -> bool:
        """Return whether this is the run of a stored script, which holds an ordinary run for each stage."""
        return self.stages_folder.is_dir() and not self.script_file.is_file()

    def stage(self, number: int) -> "RunFolder":
        """Return the folder of a stage, counted from 1. The first of `runner.fit` is the run's own folder instead."""
        return RunFolder(self.stages_folder / str(number), self.shown / _STAGES / str(number))

    def stages(self) -> "list[RunFolder]":
        """Return the stages that have begun. A run of a config has none."""
        first = [self] if self.script_file.is_file() else []
        return [*first, *itertools.takewhile(RunFolder.holds_run, map(self.stage, itertools.count(len(first) + 1)))]

    def set_aside_stages(self, after: int) -> None:
        """Move the later stages to stages/set-aside, the last one first."""
        for stage in reversed(self.stages()[after:]):
            names = (self.stages_folder / "set-aside" / f"{stage.path.name}-{n}" for n in itertools.count(1))
            target = next(path for path in names if not path.exists())
            with self.guard.writing(target):
                target.parent.mkdir(exist_ok=True)
                stage.path.rename(target)

    def members(self, record: RunRecord) -> "list[RunFolder]":
        """Return the runs that hold its models, also those that have yet to begin. A plain run is its own member."""
        if not self.has_folds():
            return self.stages()[-1:] or [self]  # a script's model is that of its last stage
        return [self.fold(index + 1) for index in range(record.config["cross_validation"]["folds"])]

    def inner(self) -> "Iterator[RunFolder]":
        """Yield the folders of all the runs inside this one, or inside a sweep at its path, at any depth."""
        for path in sorted(each for pattern in _INNER for each in self.path.glob(pattern)):
            yield (run := RunFolder(path))
            yield from () if path.is_symlink() else run.inner()

    def parent(self) -> Path | None:
        """Return the folder of the run that this is a fold or a stage of, or of the sweep that it is a trial of."""
        path = self.path.resolve()
        trial = path.parent if path.name.startswith("seed-") else path
        if path.parent.name in (_FOLDS, _STAGES) and RunFolder(path.parents[1]).holds_run():
            return path.parents[1]
        is_trial = trial.parent.name == "trials" and (trial.parents[1] / "sweep.json").is_file()
        return trial.parents[1] if is_trial else None

    def parents(self) -> list[Path]:
        """Return the `parent`, and that of the parent."""
        parent = self.parent()
        return [parent, *RunFolder(parent).parents()] if parent else []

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
        again = "Its script" if self.script_file.is_file() else "`runner train` on this file"
        header = f"# Every setting of this run, with defaults filled in. {again} repeats it.\n"
        self.write_file(self.config_file, (header + yaml_io.dump(record.config)).encode())
        self.write_source({"uncommitted.diff": diff} if diff else {})
        self.write_plugins(plugins)
        trust.remember(trust.in_settings(self.record_file, record.config))
        self.write_record(record)

    def document(self, record: RunRecord, overrides: Sequence[str] = (), config: JsonObject | None = None) -> Document:
        """Return the config in `record`, or that part of it, ready to be checked again."""
        from runner.config.stored import compose_stored  # slow, and `stats` never needs it

        trust.require(trust.in_settings(self.record_file, record.config))
        document = compose_stored(config or record.config, record.environment, overrides, self.path, self.shown)
        document.name = record.name
        document.kept_in = [each / SOURCE for each in (self.path, *self.parents())]
        return document

    def how_to_start_over(self) -> str:
        """Return the advice for a run that can't be resumed."""
        if self.script_file.is_file():
            return "To start over: give runner.fit another run_dir, or delete this one."
        return f"To start over: runner train {self.shown}/config.yaml"

    @contextmanager
    def claim(self, sources: Iterable[Path]) -> Iterator[None]:
        """Create the folder for a new run, clear it of leftovers, and hold its lock during the block.

        It is no more readable than `sources`, the files and folders that go into it.
        """
        self.require_unused()
        with explaining_write_errors(self.shown):
            self.path.mkdir(parents=True, exist_ok=True)
        with self.locked():
            self.require_unused()  # another process may have been quicker
            privacy.restrict(self.path, sources)
            with self.guard.writing(self.shown):
                (self.path / STARTING).touch()
                self._clear_leftovers()
            try:
                yield
            finally:
                if self.guard.is_in_place() and not self.holds_run():
                    self._clear_leftovers()
                    delete(self.path / STARTING)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold the folder's lock during the block. Its writes then stop if the folder is moved or replaced."""
        with advising_resume(self.shown, self.holds_run), hold_lock(self.path, self.guard):
            self._copy_linked_logs()
            try:
                yield
            finally:
                if self.guard.is_in_place():
                    privacy.restrict_contents(self.path)

    def _copy_linked_logs(self) -> None:
        """Make each file that is changed in place this run's own, if it is a link, as after `cp -al`."""
        for pattern in (
            "metrics.jsonl",
            "machine.jsonl",
            "tensorboard/events.*",
            "mlflow/outbox.jsonl",
            f"{_CALLBACKS}/*",
        ):
            for file in self.path.glob(pattern):
                if file.is_symlink() or (file.is_file() and file.stat().st_nlink > 1):
                    self.write_file(file, file.read_bytes() if file.is_file() else b"")

    def _clear_leftovers(self) -> None:
        for name in _MADE_BEFORE_RECORD:
            delete(self.path / name)

    def write_file(self, file: Path, content: bytes) -> None:
        """Replace `file`, which lies in this folder, with `content` in one step."""
        with self.guard.writing(file):
            file.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(file, content)

    def copy_in(self, *paths: Path, but: Sequence[str] = ()) -> None:
        """Copy files and folders of another run, as far as they exist. `but` has patterns of names to leave out."""
        for path in paths:
            if path.is_dir():
                with self.guard.writing(target := self.path / path.name):
                    shutil.copytree(path, target, ignore=shutil.ignore_patterns(*but), dirs_exist_ok=True)
            elif path.exists():
                self.write_file(self.path / path.name, path.read_bytes())

    def write_source(self, files: dict[str, bytes]) -> None:
        """Write `files`, given by their relative names, into source/."""
        for name, content in files.items():
            self.write_file(self.source / name, content)

    def write_plugins(self, plugins: Snapshot) -> None:
        """Store the copies of plugins that this user is training with, and so trusts."""
        trust.remember(plugins.code())
        self.write_source(plugins.files())

    def write_model_files(self, files: Mapping[str, bytes]) -> None:
        """Store what the run's model needs to be built again, such as a pretrained backbone's config."""
        self.write_source({f"{_MODEL_FILES}/{name}": content for name, content in files.items()})

    def model_files(self) -> dict[str, bytes]:
        """Return what `write_model_files` has stored."""
        return {file.name: file.read_bytes() for file in (self.source / _MODEL_FILES).glob("*") if file.is_file()}

    def write_record(self, record: RunRecord) -> None:
        """Replace run.json and its backup with `record`."""
        fields = {"format_version": record.format_version} | asdict(record)
        fields |= {
            name: secrets.hide(fields[name]) for name in ("command", "stop_reason", "inexact", "parent", "directory")
        }
        fields["resumes"] = [each | {"command": secrets.hide(each["command"])} for each in record.resumes]
        text = urls.in_text(strict_json(fields, indent=2))  # a fork's parent may be a URL
        self.write_file(self.backup_file, f"{text}\n".encode())
        self.write_file(self.record_file, f"{text}\n".encode())
        with self.guard.writing(self.shown):
            delete(self.path / STARTING)

    @contextmanager
    def recording_failure(self, record: RunRecord) -> Iterator[None]:
        """Write `record` as that of a failed run if the block raises."""
        try:
            yield
        except Exception as error:
            if self.guard.is_in_place():  # its path may be another run's by now
                self.write_record(replace(record, status="failed", stop_reason=failure_reason(error)))
            raise

    def read_record(self) -> RunRecord:
        """Read run.json. Raises `UsageError` if there is no run or its format is too new, or `DamagedRecordError`."""
        if not self.holds_run():
            raise UsageError(f"{self.shown} holds no run. {self._advice()}".strip())
        return self._read(self.record_file)

    def read_backup(self) -> RunRecord | None:
        """Read the second copy of run.json, or return None if there is no intact one."""
        try:
            return self._read(self.backup_file)
        except DamagedRecordError:
            return None

    def _read(self, file: Path) -> RunRecord:
        try:
            return from_json(RunRecord, migrate(json.loads(file.read_bytes()), self.shown))
        except FileNotFoundError:
            damage = "is missing"
        except OSError as error:  # such as a lack of permission, which a resume can't fix
            raise RunnerError(f"Can't read {self.shown / file.name}: {error.strerror}.") from error
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            damage = f"is damaged ({error})" if file.stat().st_size else "is empty"
        advice = f"`runner resume {self.shown}` restores it, and continues the run if it is unfinished."
        raise DamagedRecordError(f"{self.shown / file.name} {damage}.", advice)

    def _advice(self) -> str:
        """Return a sentence on where the run that the user meant may be, or nothing."""
        if self.path.is_file():
            return "Give the run's folder, not a file."
        if (self.path / "sweep.json").is_file():
            return f"It holds a sweep, so give a trial's run. `runner stats {self.shown}` names the best."
        around = self.shown if self.path.is_dir() else self.shown.parent
        runs = sorted(around.glob("*/run.json"), key=lambda path: path.stat().st_mtime)
        return f"The newest run in {around} is {runs[-1].parent}." if runs else ""
