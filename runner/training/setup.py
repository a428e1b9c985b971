"""From a document to everything that a run needs, with every check done before a folder is touched."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from runner import runtime
from runner.config.document import Document
from runner.config.schema import MAX_STEPS_PER_CALL, Config, TrainingSettings
from runner.config.sections import check_config, check_hooks, check_structure
from runner.data.prepare import PreparedData, prepare_data
from runner.data.splits import StreamSplit
from runner.display.live.reporter import Reporter
from runner.distributed import agreement
from runner.distributed.cluster import SINGLE_PROCESS, Cluster
from runner.errors import bad_setting, suggest
from runner.hooks.base import Hook
from runner.hooks.context import MetricNames
from runner.plugins.loading import load_plugins
from runner.plugins.snapshot import Snapshot
from runner.rundir.checkpoints import Checkpoint
from runner.rundir.folder import SOURCE
from runner.training import hook_setup
from runner.training.clock import Clock
from runner.training.schedules import Schedule, warmup_of

if TYPE_CHECKING:
    from runner.engine.engine import Engine


@dataclass
class Experiment:
    config: Config
    data: PreparedData
    engine: Engine
    hooks: hook_setup.Hooks
    names: MetricNames
    schedule: Schedule
    clock: Clock

    def total_steps(self, epoch_length: int | None) -> int | None:
        return total_steps(self.config.training, epoch_length)


def total_steps(training: TrainingSettings, epoch_length: int | None) -> int | None:
    by_epochs = training.epochs * epoch_length if training.epochs and epoch_length else None
    return min(filter(None, (by_epochs, training.steps)), default=None)


def load_config(
    document: Document, plugins: Snapshot, default_name: str, reporter: Reporter, team: Cluster = SINGLE_PROCESS
) -> Config:
    """Loads TensorFlow only for plugins, and then only after all that can be checked without them."""
    training = check_structure(document, reporter.note)
    built_in = check_hooks(document, reporter.note, known_only=True)
    hook_setup.make_hooks({label: choice for label, choice in built_in.items() if choice.component.built_in})
    agreement.require_same_code(team, plugins)
    runtime.choose_onednn(training.onednn)
    if plugins.entries:
        _load_tensorflow(training, reporter, team)
    load_plugins(plugins)
    return check_config(document, plugins.as_listed(SOURCE), default_name, reporter.note)


@contextmanager
def prepare(
    config: Config,
    reporter: Reporter,
    extra_hooks: Sequence[Hook],
    began_with: Mapping[str, Any] | None = None,
    checkpoint: Checkpoint | None = None,
    team: Cluster = SINGLE_PROCESS,
) -> Iterator[Experiment]:
    """Fills in all that the config leaves open. `began_with` is the data's fingerprint in a run that exists.

    Only the chief gets past this. Any other worker serves it from here, until it is dismissed.
    """
    clock = Clock()
    agreement.require_same_config(team, config)
    hooks = hook_setup.make_hooks(config.hooks, extra_hooks)
    reporter.stage("Reading the data")
    data = prepare_data(config)
    config.data = data.settings
    if began_with:
        data.fingerprint.require_same(began_with)
    agreement.require_same_data(team, data.fingerprint)
    for note in data.notes:
        reporter.note(note)
    _settle_runtime(config.training, reporter, team, is_new=began_with is None)
    schedule = _make_schedule(config, data)
    reporter.stage("Building the model")
    from runner.engine.engine import Engine
    from runner.engine.failures import explaining_memory

    with explaining_memory(config), closing(Engine(config, data, reporter.note, checkpoint, team)) as engine:
        names = _check_metrics(config, engine, hooks)
        reporter.stage("Compiling")
        with clock.spending("compiling"):
            engine.compile()
        team.follow(engine)
        yield Experiment(config, data, engine, hooks, names, schedule, clock)


def _load_tensorflow(training: TrainingSettings, reporter: Reporter, team: Cluster) -> int:
    reporter.stage("Loading TensorFlow")
    runtime.import_tensorflow()
    threads = training.threads
    if team.size > 1:  # the chief's count, since that is the one that a resume finds
        threads = team.decide(max(1, runtime.usable_cores() // team.neighbours) if threads == "auto" else threads)
    in_force = runtime.set_threads(threads)
    if team.distributed and team.strategy is None:
        from runner.engine.replicas.strategies import make_strategy

        team.strategy = make_strategy(team)
        if team.strategy is None:
            reporter.warn("--distributed found one device and no other worker, so this is an ordinary run.")
    return in_force


def _settle_runtime(training: TrainingSettings, reporter: Reporter, team: Cluster, is_new: bool) -> None:
    """Record what is really in force. A process that has used TensorFlow before can't change these two."""
    in_force = {"threads": _load_tensorflow(training, reporter, team), "onednn": runtime.onednn_in_force()}
    for key, value in in_force.items():
        if is_new and getattr(training, key) not in ("auto", value):
            cause = f"TensorFlow already runs with {str(value).lower()} in this process, and that can't be changed"
            raise bad_setting(("training", key), f"{cause}. Start a new process, or use `auto`.")
        setattr(training, key, value)
    if training.steps_per_call == "auto":
        training.steps_per_call = MAX_STEPS_PER_CALL
    agreement.fit_to_replicas(training, team.replicas, is_new, reporter.note)


def _make_schedule(config: Config, data: PreparedData) -> Schedule:
    train, training, parameters = data.splits["train"], config.training, config.schedule.parameters
    if isinstance(train, StreamSplit) and train.endless and not (training.steps and training.validate_every_steps):
        raise bad_setting(("training",), "the train split never ends, so give `steps` and `validate_every_steps`.")
    if parameters.get("steps", 0) is None:
        if isinstance(train, StreamSplit) and train.length is None and training.epochs and not train.endless:
            from runner.data.stream_splits import counted

            train = data.splits["train"] = counted(train)
        length = train.length if isinstance(train, StreamSplit) else -(-len(train) // training.batch_size)
        parameters["steps"] = total_steps(training, length)
    if parameters["warmup_steps"] is None:
        parameters["warmup_steps"] = warmup_of(None, parameters["steps"])
    try:
        schedule: Schedule = config.schedule.component.target(**parameters)
    except ValueError as error:
        raise bad_setting(("optimizer", "schedule", "warmup_steps"), str(error)) from error
    return schedule


def _check_metrics(config: Config, engine: Engine, hooks: hook_setup.Hooks) -> MetricNames:
    validated = engine.metric_names("validation") if "validation" in engine.data.splits else ()
    modes = engine.metric_modes()
    names = MetricNames(
        training=engine.metric_names("train"),
        validation=tuple(f"val_{name}" for name in validated),
        modes=modes | {f"val_{name}": mode for name, mode in modes.items()},
        open_ended=any(map(hook_setup.is_users, hooks.values())),
    )
    _settle_monitor(config.training, names)
    engine.fetch(hook_setup.check_hooks(hooks, names, engine.fetchable()))
    hook_setup.fill_in_defaults(config.hooks, hooks)
    return names


def _settle_monitor(training: TrainingSettings, names: MetricNames) -> None:
    path = ("training", "monitor")
    monitor = training.monitor = training.monitor or ("val_loss" if names.validation else "loss")
    known = (*names.validation, *names.training)
    if monitor not in known and not (names.open_ended and training.mode):
        advice = suggest(monitor, known)
        if monitor.startswith("val_") and not names.validation:
            advice = "There is no validation split."
        elif names.open_ended:
            advice += " For a value that a hook logs, set training.mode too."
        raise bad_setting(path, f"the run has no metric {monitor!r}. {advice}")
    training.mode = training.mode or names.modes.get(monitor)
    if training.mode is None:
        raise bad_setting(path, f"it is unknown whether a higher {monitor} is better. Set training.mode to min or max.")
