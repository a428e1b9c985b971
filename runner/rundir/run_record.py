"""The content of run.json."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self

from runner.aliases import JsonObject
from runner.config.environment import Digests, digests_of, stamped, with_references
from runner.rundir import provenance
from runner.rundir.migration import FORMAT_VERSION

Status = Literal["running", "paused", "crashed", "failed", "diverged", "stopped", "completed"]
FINISHED = ("completed", "stopped")
FROM_PYTHON = "python:"  # begins the label of a hook that was given from Python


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
    postprocessing: JsonObject | None = None  # the calibrations and thresholds, and the `step` that they are for
    changes: list[JsonObject] = field(default_factory=list)
    resumes: list[JsonObject] = field(default_factory=list)
    inexact: list[str] = field(default_factory=list)  # why the promise of an exact resume doesn't hold
    parent: JsonObject | None = None
    time_spent: dict[str, float] = field(default_factory=dict)
    # The settings of schedules that follow the run's length, by dotted key, as they were given: None, or a share.
    following: dict[str, float | None] = field(default_factory=dict)
    environment: Digests = field(default_factory=dict)  # of the variables that its configs refer to
    directory: str | None = None  # the working directory of a stored script
    packages: dict[str, str] = field(default_factory=dict)  # the versions of all that its start had imported
    format_version: int = FORMAT_VERSION

    @classmethod
    def new(cls, requested: JsonObject, config: JsonObject, command: list[str], git: JsonObject | None) -> Self:
        """Return the record of a run that begins now on this machine, as yet without the facts of data or a model."""
        return cls(
            name=config["name"],
            command=command,
            created=provenance.now(),
            versions=provenance.versions(),
            hardware=provenance.hardware([]) | {"workers": 1, "replicas": 1},
            git=git,
            data_fingerprint={},
            data_spec={},
            rows={},
            parameters=0,
            weight_names=[],
            requested=requested,
            config=config,
            environment=digests_of(config),
        )

    def __post_init__(self) -> None:
        self.config = with_references(self.config, self.environment)

    @property
    def stamped_config(self) -> JsonObject:
        """`config`, in a form that differs if an environment variable does."""
        return stamped(self.config, self.environment)

    def set_config(self, config: JsonObject) -> None:
        """Put a config in force, with the variables as they are now."""
        self.config, self.name = config, config["name"]
        self.environment = self.environment | digests_of(config)

    def reopen(self, step: int, command: list[str], hardware: JsonObject | None = None) -> None:
        """Enter a resume from `step`, by default on the same hardware, and forget how the run had ended."""
        entry = {"step": step, "time": provenance.now(), "command": command, "versions": provenance.versions()}
        self.resumes = [*self.resumes, entry | {"hardware": hardware or self.hardware}]
        self.status, self.stop_reason, self.stopped_by, self.diverged_at = "running", None, None, None

    def forked(self, parent: Path, step: int, weights_sha256: str | None, command: list[str]) -> Self:
        """Return the record of a fork that begins now."""
        lineage = {"path": str(parent), "step": step, "weights_sha256": weights_sha256}
        return replace(self, command=command, created=provenance.now(), parent=lineage, resumes=[], time_spent={})

    @property
    def latest_launch(self) -> JsonObject:
        """The `command`, `versions` and `hardware` of the latest resume, or else of the start."""
        first = {"command": self.command, "versions": self.versions, "hardware": self.hardware}
        return self.resumes[-1] if self.resumes else first
