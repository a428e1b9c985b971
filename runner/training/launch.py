"""Running a prepared experiment in its folder, and recording how that ended."""

import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from runner.display.live.reporter import Plan, Reporter
from runner.distributed.cluster import SINGLE_PROCESS, Cluster
from runner.errors import RunnerError, UsageError
from runner.hooks.base import Hook
from runner.pausing import Pause
from runner.plugins.user_code import is_users_fault
from runner.rundir import provenance
from runner.rundir.checkpoints import Checkpoint
from runner.rundir.folder import RunFolder, RunRecord, Status
from runner.training.loop import Loop
from runner.training.setup import Experiment
from runner.training.state import RunState


@dataclass
class Launch:
    """What belongs to one invocation rather than to the run."""

    reporter: Reporter
    command: list[str]
    pause: Pause = field(default_factory=Pause)
    hooks: Sequence[Hook] = ()
    started: float = field(default_factory=time.monotonic)
    team: Cluster = SINGLE_PROCESS

    def require_pause_ahead(self, step: int) -> None:
        if self.pause.at_step is not None and self.pause.at_step <= step:
            raise UsageError(f"--pause-at-step {self.pause.at_step}: the run is already at step {step}.")


def describe(experiment: Experiment, folder: RunFolder | None) -> Plan:
    config, engine = experiment.config, experiment.engine
    return Plan(
        config=config.to_mapping(),
        folder=folder.shown if folder else None,
        rows=experiment.data.rows,
        task=", ".join(
            f"{name}: {t.describe()}".removeprefix(": ") for name, t in experiment.data.spec.targets.items()
        ),
        parameters=engine.parameter_count,
        total_steps=experiment.total_steps(engine.feed.length),
        metrics=experiment.names.training,
        log=folder.log.read() if folder else {},
        workers=engine.team.size,
        replicas=engine.team.replicas,
    )


def hardware(experiment: Experiment) -> dict[str, Any]:
    team = experiment.engine.team
    return provenance.hardware(experiment.engine.accelerators) | {"workers": team.size, "replicas": team.replicas}


def run(
    experiment: Experiment, folder: RunFolder, record: RunRecord, checkpoint: Checkpoint | None, launch: Launch
) -> int:
    """Returns the step that was reached. The caller holds the folder's lock, and catches signals."""
    clock = experiment.clock
    clock.spent["start-up"] = time.monotonic() - launch.started - sum(clock.spent.values())
    state = RunState(experiment, folder, record, launch.reporter)
    for cause in (*experiment.data.inexact, *experiment.engine.inexact):
        state.warn_inexact(cause)
    folder.log.cut_back(checkpoint.state["log_length"] if checkpoint else 0)
    launch.reporter.begin(describe(experiment, folder), checkpoint.state["progress"]["best"] if checkpoint else None)
    with closing(state.saver):
        try:
            status = Loop(state, launch.pause).run(checkpoint)
            state.saver.wait()
        except Exception as error:
            _fail(state, error, call_hooks=True)
            raise
        try:
            state.status = status
            state.hooks.call("after_train", state)
        except Exception as error:
            _fail(state, error, call_hooks=False)
            raise
        _close_record(state, status)
    return state.global_step


def _fail(state: RunState, error: Exception, call_hooks: bool) -> None:
    """Nothing here may hide the error that is on its way to the user."""
    state.status = "failed"
    is_ours = isinstance(error, RunnerError) and not is_users_fault(error)
    state.record.stop_reason = str(error) if is_ours else f"{type(error).__name__}: {error}"[:500]
    actions: list[Callable[[], None]] = [state.saver.wait, lambda: _close_record(state, "failed")]
    if call_hooks:
        actions.insert(1, lambda: state.hooks.call("after_train", state))
    for action in actions:
        try:
            action()
        except Exception as later:
            if str(later) != str(error):
                state.reporter.warn(f"While winding up after the failure: {later}")


def _close_record(state: RunState, status: Status) -> None:
    record = state.record
    record.status = status
    for purpose, seconds in state.clock.spent.items():
        record.time_spent[purpose] = round(record.time_spent.get(purpose, 0.0) + seconds, 3)
    state.folder.write_record(record)
