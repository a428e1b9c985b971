"""From a config file to everything that a run needs, with every check done before a folder is touched."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from runner import machine, runtime
from runner.aliases import JsonObject
from runner.config.document import Document
from runner.config.resolved import ResolvedConfig
from runner.config.schema import Config, Named, TrainingSettings
from runner.config.sections import check_built_ins, check_config, check_structure
from runner.data.prepare import PreparedData, prepare_data
from runner.data.spec import LoadContext
from runner.data.splits import StreamSplit
from runner.display.live.reporter import Reporter
from runner.distributed import agreement
from runner.distributed.cluster import Cluster
from runner.errors import bad_setting
from runner.extras import install_command
from runner.hooks.base import Hook
from runner.hooks.builtin.unfreeze import Unfreeze
from runner.hooks.context import MetricNames
from runner.models.context import BuildContext
from runner.plugins.loading import load_plugins
from runner.plugins.snapshot import Snapshot
from runner.postprocessing.checks import check_postprocessing
from runner.rundir.checkpoints import Checkpoint
from runner.rundir.folder import SOURCE
from runner.training.clock import Clock
from runner.training.hooks import setup as hook_setup
from runner.training.rates.learning_rates import LearningRates
from runner.training.resolve import Runtime, resolve

if TYPE_CHECKING:
    import keras

    from runner.engine.builder import CompiledModel
    from runner.engine.engine import Engine
    from runner.engine.model_info import ReportedMetrics
    from runner.hooks.keras_callbacks.hook import KerasCallbacks


@dataclass(frozen=True)
class Given:
    """What a script passes to `runner.fit` ready-made."""

    model: keras.Model
    data: PreparedData
    callbacks: KerasCallbacks


@dataclass(frozen=True)
class Experiment:
    """A run that is ready to train."""

    config: ResolvedConfig
    data: PreparedData
    engine: Engine
    hooks: hook_setup.Hooks
    names: MetricNames
    rates: LearningRates
    clock: Clock
    cluster: Cluster
    model_files: Mapping[str, bytes]  # what the model needs to be built again


def load_config(
    document: Document, plugins: Snapshot, default_name: str, reporter: Reporter, cluster: Cluster | None = None
) -> Config:
    """Load the plugins and check the config. All that needs neither them nor TensorFlow is checked first."""
    cluster = cluster or Cluster()
    training = check_structure(document, reporter.note)
    known = check_built_ins(document, plugins, reporter.note)
    hook_setup.make_hooks({label: choice for label, choice in known.items() if choice.component.built_in})
    agreement.require_same_code(cluster, plugins)
    runtime.choose_onednn(training.onednn)
    if plugins.entries:
        _load_tensorflow(training, reporter, cluster)
    load_plugins(plugins)
    return check_config(document, plugins.as_listed(SOURCE), default_name, reporter.note)


@contextmanager
def prepare(
    config: Config,
    reporter: Reporter,
    extra_hooks: Sequence[Hook] = (),
    fingerprint: JsonObject | None = None,
    checkpoint: Checkpoint | None = None,
    cluster: Cluster | None = None,
    context: LoadContext | None = None,
    given: Given | None = None,
    model_files: Mapping[str, bytes] | None = None,
) -> Iterator[Experiment]:
    """Read the data, build and compile the model, and resolve the config.

    Args:
        config: The settings as the user gave them.
        reporter: Shows the stages, notes and warnings.
        extra_hooks: Hooks from Python, which run after the config's.
        fingerprint: Of the data that an existing run began with. None for a new run.
        checkpoint: The one that the run will be restored from.
        cluster: The workers, each of which makes this call.
        context: The preprocessing that an existing run or sweep stored.
        given: A script's own objects, in place of the config's model, data and callbacks.
        model_files: Those that the run of the `checkpoint` has kept for building its model.
    """
    cluster, clock, is_new = cluster or Cluster(), Clock(), fingerprint is None
    agreement.require_same_config(cluster, config)
    hooks = hook_setup.make_hooks(config.hooks, extra_hooks)
    data = given.data if given else _read_data(config, context or LoadContext(), fingerprint, reporter, cluster)
    check_postprocessing(config.training, data)
    in_force = _start_runtime(config.training, is_new, reporter, cluster)
    mode = agreement.compile_mode_for(config.training, cluster.replicas, is_new, reporter.note)

    callbacks, callback_entries = (
        ({hook_setup.CALLBACKS_LABEL: given.callbacks}, []) if given else _callbacks(config, reporter)
    )
    hooks |= callbacks

    reporter.stage("Building the model")
    from runner.engine.builder import Builder
    from runner.engine.execution.failures import explaining_memory
    from runner.engine.execution.session import run_session
    from runner.engine.feeds.batch_checks import stateful_warnings

    with ExitStack() as stack:
        stack.enter_context(explaining_memory(config))
        stack.enter_context(run_session(config, builds_model=given is None))
        model, unfreeze = given.model if given else None, hook_setup.of_kind(hooks, Unfreeze)
        building = BuildContext(dict(model_files or {}), reporter.note, reporter.progress)
        builder = Builder(config, data, mode, checkpoint, cluster, building, model, unfreeze)
        stack.callback(builder.close)
        reported = builder.reported_metrics()
        names = _metric_names(reported, hooks)
        fetches = hook_setup.check_hooks(hooks, names, reported.fetchable)
        reporter.stage("Compiling")
        with clock.spending("compiling"):
            engine = _make_engine(builder.compile(fetches), cluster)
        for warning in stateful_warnings(engine.model, data):
            reporter.warn(warning)
        resolved = resolve(config, data, in_force, engine.info, names, hooks, callback_entries)
        data.spec = replace(data.spec, output=resolved.model.output)
        yield Experiment(resolved, data, engine, hooks, names, LearningRates(resolved), clock, cluster, building.files)


def _read_data(
    config: Config, context: LoadContext, fingerprint: JsonObject | None, reporter: Reporter, cluster: Cluster
) -> PreparedData:
    reporter.stage("Reading the data")
    data, training = prepare_data(config, replace(context, progress=reporter.progress)), config.training
    if fingerprint:
        data.fingerprint.require_same(fingerprint)
        data.inexact += data.fingerprint.reordered(fingerprint)
    agreement.require_same_data(cluster, data.fingerprint)
    reporter.tell(data.notes, data.source.warnings)
    train = data.splits["train"]
    if training.steps_per_epoch or not isinstance(train, StreamSplit):
        return data
    if train.endless:
        if not (training.steps and training.validate_every_steps):
            fix = "give `steps_per_epoch`, or `steps` and `validate_every_steps`"
            raise bad_setting(("training",), f"the train split never ends, so {fix}.")
    elif train.length is None and _schedule_needs_epoch_length(config):
        from runner.data.streams.probing import counted

        data.splits["train"] = counted(train)
    return data


def _callbacks(config: Config, reporter: Reporter) -> tuple[hook_setup.Hooks, list[Named]]:
    """Return the hook for the config's Keras callbacks, if it has any, and their entries as they are stored."""
    if not config.callbacks:
        return {}, []
    from runner.hooks.keras_callbacks.from_config import make_callbacks

    hook, entries = make_callbacks(config, reporter.note)
    return {hook_setup.CALLBACKS_LABEL: hook}, entries


def _schedule_needs_epoch_length(config: Config) -> bool:
    return bool(config.training.epochs) and any(
        choice.schedule.parameters.get("steps", 0) is None for choice in config.optimizer_choices
    )


def _load_tensorflow(training: TrainingSettings, reporter: Reporter, cluster: Cluster) -> int:
    """Import TensorFlow and make the cluster's strategy. Returns the number of threads in force."""
    reporter.stage("Loading TensorFlow")
    runtime.import_tensorflow()
    threads = training.threads
    if cluster.size > 1:  # the chief's count, since that is the one that a resume finds
        share = max(1, machine.usable_cores() // cluster.local_workers)
        threads = cluster.broadcast(share if threads == "auto" else threads)
    in_force = runtime.set_threads(threads)
    if cluster.distributed and cluster.strategy is None:
        from runner.distributed.strategy import make_strategy

        cluster.strategy = make_strategy(cluster)
        if cluster.strategy is None:
            reporter.warn("--distributed found one device and no other worker, so this is an ordinary run.")
    return in_force


def _start_runtime(training: TrainingSettings, is_new: bool, reporter: Reporter, cluster: Cluster) -> Runtime:
    """Return the settings that TensorFlow really runs with. A process that has used it before can't change them."""
    in_force = Runtime(_load_tensorflow(training, reporter, cluster), runtime.onednn_in_force())
    _warn_of_unusable_gpu(reporter)
    for key, value in vars(in_force).items():
        if is_new and getattr(training, key) not in ("auto", value):
            cause = f"TensorFlow already runs with {str(value).lower()} in this process, and that can't be changed"
            raise bad_setting(("training", key), f"{cause}. Start a new process, or use `auto`.")
    return in_force


def _warn_of_unusable_gpu(reporter: Reporter) -> None:
    import tensorflow as tf

    if not tf.config.list_physical_devices("GPU") and machine.gpu_ids():
        reporter.warn(
            f"TensorFlow can't use this machine's GPU, so the run is on the CPU. {install_command('gpu')} adds "
            "NVIDIA's libraries, and --debug shows what is missing. If you mean the CPU, set CUDA_VISIBLE_DEVICES=-1."
        )


def _metric_names(reported: ReportedMetrics, hooks: hook_setup.Hooks) -> MetricNames:
    return MetricNames(
        training=reported.training,
        validation=tuple(f"val_{name}" for name in reported.validation),
        modes={**reported.modes, **{f"val_{name}": mode for name, mode in reported.modes.items()}},
        open_ended=any(map(hook_setup.runs_user_code, hooks.values())),
    )


def _make_engine(compiled: CompiledModel, cluster: Cluster) -> Engine:
    from runner.distributed.chief import ChiefEngine
    from runner.engine.engine import Engine

    return ChiefEngine(compiled, cluster) if cluster.size > 1 and cluster.is_chief else Engine(compiled)
