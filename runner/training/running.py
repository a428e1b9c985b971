"""Running a prepared experiment in its folder, and recording how that ended."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

from runner.aliases import JsonObject
from runner.display.live.reporter import Plan
from runner.plugins.user_code import failure_reason
from runner.rundir import provenance
from runner.rundir.atomic import is_disk_full
from runner.rundir.checkpoints import Checkpoint
from runner.rundir.folder import RunFolder
from runner.rundir.run_record import RunRecord, Status
from runner.rundir.training_stats import TrainingStats
from runner.training.checkpointer import Checkpointer
from runner.training.hooks.runner import HookRunner
from runner.training.launch import Launch
from runner.training.loop import Loop, Turns
from runner.training.run_log import RunLog
from runner.training.services import Services
from runner.training.setup import Experiment
from runner.training.state import Progress, TrainState
from runner.training.usage import UsageMonitor


def describe(experiment: Experiment, folder: RunFolder | None) -> Plan:
    """Return what is shown before the first step."""
    config, model, targets = experiment.config, experiment.engine.info, experiment.data.spec.targets
    return Plan(
        config=config.to_mapping(),
        folder=folder.shown if folder else None,
        rows=experiment.data.rows,
        task=", ".join(f"{name}: {target.describe()}".removeprefix(": ") for name, target in targets.items()),
        parameters=model.parameters,
        total_steps=config.training.total_steps(model.epoch_length),
        metrics=experiment.names.training,
        log=folder.log.read() if folder else {},
        workers=experiment.cluster.size,
        replicas=experiment.cluster.replicas,
        gpus=model.accelerators,
    )


def hardware(experiment: Experiment) -> JsonObject:
    """Return what the run's last bits depend on: the processor, the GPUs, and the number of replicas."""
    workers = {"workers": experiment.cluster.size, "replicas": experiment.cluster.replicas}
    return provenance.hardware(experiment.engine.info.accelerators) | workers


@dataclass(frozen=True)
class Training:
    """A prepared experiment in its folder. Whoever made this holds the folder's lock, and catches signals."""

    experiment: Experiment
    folder: RunFolder
    record: RunRecord
    checkpoint: Checkpoint | None


def run(training: Training, launch: Launch) -> int:
    """Train, and return the step that was reached."""
    try:
        next(turns(training, launch))
    except StopIteration as end:
        return int(end.value)
    raise AssertionError("only a driven trainer takes turns")


def turns(training: Training, launch: Launch) -> Turns[int]:
    """Do the same, taking turns with the code that drives the trainer."""
    experiment, folder, record, checkpoint = training.experiment, training.folder, training.record, training.checkpoint
    engine, clock, reporter = experiment.engine, experiment.clock, launch.reporter
    clock.spent["start-up"] = time.monotonic() - launch.started - sum(clock.spent.values())
    state = _initial_state(experiment)
    log = RunLog(folder, record, reporter, clock)
    hooks = HookRunner(state, experiment, log)
    gpus = min(len(engine.info.accelerators), experiment.cluster.replicas)
    usage = UsageMonitor(folder, clock, launch.cpu_started, gpus, hooks.write_usage)
    services = Services(engine, hooks, Checkpointer(experiment, hooks, log), log, reporter, clock, launch.pause, usage)

    for cause in (*experiment.data.inexact, *engine.info.inexact):
        log.warn_inexact(cause)
    folder.log.open(checkpoint.state["log_length"] if checkpoint else 0, reporter.warn)
    reporter.begin(describe(experiment, folder), checkpoint.state["progress"]["best"] if checkpoint else None)
    with closing(services.checkpointer.writer) as writer:
        try:
            status = state.status = yield from Loop(experiment, services).run(state, checkpoint)
            writer.wait()
            usage.sample(state.step)
        except Exception as error:
            _fail(state, services, error, call_hooks=True)
            raise
        try:
            hooks.call("after_train")
        except Exception as error:
            _fail(state, services, error, call_hooks=False)
            raise
        _close_record(services, status)
    return state.step


def _initial_state(experiment: Experiment) -> TrainState:
    config = experiment.config
    stats = TrainingStats(
        experiment.rates.first_peak,
        mode=config.training.mode,
        min_learning_rate=config.optimizer.rate.min_learning_rate,
        schedule=experiment.rates.schedules[0],
    )
    progress = Progress(config.training.initial_epoch, epoch_length=experiment.engine.info.epoch_length)
    progress.rate_anchors = experiment.rates.first_anchors()
    return TrainState(stats, progress)


def _fail(state: TrainState, services: Services, error: Exception, call_hooks: bool) -> None:
    """Record the failure. Nothing here may hide the error that is on its way to the user."""
    if not services.log.folder.guard.is_in_place():  # its path may be another run's by now, so no hook may write
        return
    state.status = "failed"
    services.log.record.stop_reason = failure_reason(error)
    actions: list[Callable[[], None]] = [services.checkpointer.writer.wait, lambda: _close_record(services, "failed")]
    if call_hooks:
        actions.insert(1, lambda: services.hooks.call("after_train"))
    for action in actions:
        try:
            action()
        except Exception as later:
            if str(later) != str(error) and not (is_disk_full(later) and is_disk_full(error)):
                services.reporter.warn(f"While cleaning up after the failure: {later}")


def _close_record(services: Services, status: Status) -> None:
    record = services.log.record
    record.status = status
    for purpose, seconds in services.clock.spent.items():
        record.time_spent[purpose] = round(record.time_spent.get(purpose, 0.0) + seconds, 3)
    services.log.folder.write_record(record)
