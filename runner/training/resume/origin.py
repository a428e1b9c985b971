"""Finding the checkpoint, the settings and the plugins from which a resume goes on. Nothing is written here."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from runner.data.spec import LoadContext
from runner.errors import RunnerError, UsageError
from runner.plugins.snapshot import Snapshot
from runner.results.summary import checkpoint_step
from runner.rundir.checkpoints import Checkpoint, DamagedCheckpointError
from runner.rundir.folder import RunFolder
from runner.rundir.run_record import RunRecord
from runner.training.launch import Launch
from runner.training.resume.recovery import recover_record
from runner.training.state import Progress
from runner.training.workload import Past


@dataclass(frozen=True)
class Request:
    """The arguments of `runner resume`."""

    overrides: Sequence[str] = ()
    reload_plugins: bool = False
    into: Path | None = None  # for a fork
    checkpoint: str | int | None = None

    def require_fork_for_checkpoint(self) -> None:
        """Refuse to go back within a run."""
        if self.into is None and self.checkpoint is not None:
            raise UsageError("--checkpoint needs --into DIR: going back within the run would discard its later steps.")


@dataclass
class Origin:
    """The point from which training goes on."""

    folder: RunFolder
    record: RunRecord
    checkpoint: Checkpoint | None
    damaged: list[int] = field(default_factory=list)  # the steps of newer checkpoints that can't be used
    plugins: Snapshot = field(default_factory=Snapshot)
    is_recovered: bool = False  # run.json is damaged, and `record` is to replace it
    reloaded: list[Path] = field(default_factory=list)  # the plugins whose edits are taken

    @property
    def step(self) -> int:
        """The number of batches trained."""
        return self.checkpoint.step if self.checkpoint else 0

    @property
    def progress(self) -> Progress:
        """The loop's position at the checkpoint."""
        return Progress.from_json(self.checkpoint.state["progress"]) if self.checkpoint else Progress()

    @property
    def past(self) -> Past:
        """What `prepare` needs of the run. Preprocessing that was lost with run.json is fitted again."""
        files = self.folder.model_files() if self.checkpoint else {}
        data = LoadContext(self.record.data_spec.get("preprocessing"))
        return Past(data, self.record.data_fingerprint, self.checkpoint, files)


def read_origin(folder: RunFolder, request: Request, launch: Launch) -> Origin:
    """Return the newest intact checkpoint of the run or, for a fork, the one asked for."""
    request.require_fork_for_checkpoint()
    origin = _newest_intact(folder, launch) if request.into is None else _fork_point(folder, request, launch)
    origin.plugins, origin.reloaded = stored_plugins(folder, request, launch)
    return origin


def stored_plugins(folder: RunFolder, request: Request, launch: Launch) -> tuple[Snapshot, list[Path]]:
    """Return the code to go on with, and the files whose edits that takes."""
    plugins = Snapshot.read(folder.source)
    edited = plugins.edited()
    if request.reload_plugins:
        return plugins.reloaded(), edited
    if edited and not launch.supervised:
        names = ", ".join(map(str, edited))
        launch.reporter.warn(f"{names} has been edited. The run keeps its own copy; --reload-plugins applies the edit.")
    return plugins, []


def _newest_intact(folder: RunFolder, launch: Launch) -> Origin:
    """Skip damaged checkpoints with a warning, since an earlier one resumes just as exactly."""
    found, damaged = recover_record(folder, launch), list[int]()
    record = found.record
    for step in reversed(folder.checkpoints.steps()):
        try:
            checkpoint = folder.checkpoints.load(step)
        except DamagedCheckpointError as error:
            launch.reporter.warn(str(error))
            damaged.append(step)
            continue
        if damaged:
            launch.reporter.warn(f"Going back to step {step}. The later checkpoints go to checkpoints/set-aside.")
        return Origin(folder, record, checkpoint, damaged, is_recovered=found.was_damaged)
    if damaged or record.status in ("paused", "stopped", "completed"):
        raise RunnerError(f"{folder.shown} has no intact checkpoint. {folder.how_to_start_over()}")
    return Origin(folder, record, None, is_recovered=found.was_damaged)


def _fork_point(parent: RunFolder, request: Request, launch: Launch) -> Origin:
    """Give the fork the config as it stood at the checkpoint, but for where the data has moved since."""
    record = parent.read_record()
    step = checkpoint_step(parent, "last" if request.checkpoint is None else request.checkpoint)
    checkpoint = parent.checkpoints.load(step)
    record = record.forked(parent.path, step, checkpoint.state["weights_sha256"], launch.command)
    record = replace(record, config=checkpoint.state["config"] | {"data": record.config["data"]})
    record.changes = record.changes[: checkpoint.state["progress"]["changes_applied"]]
    return Origin(parent, record, checkpoint)
