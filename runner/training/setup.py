"""From a config file to everything that a run needs, with every check done before a folder is touched."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING

from runner import machine, runtime
from runner.config.document import Document
from runner.config.schema import Config, ResolvedConfig, TrainingSettings
from runner.config.sections import check_built_ins, check_config, check_structure
from runner.data.prepare import PreparedData
from runner.data.spec import LoadContext
from runner.display.live.reporter import Reporter
from runner.distributed import agreement
from runner.distributed.cluster import Cluster
from runner.errors import bad_setting
from runner.extras import install_command
from runner.hooks.builtin.unfreeze import Unfreeze
from runner.hooks.context import MetricNames
from runner.models.context import BuildContext
from runner.plugins.loading import load_plugins
from runner.plugins.snapshot import Snapshot
from runner.postprocessing.checks import check_postprocessing
from runner.rundir.folder import SOURCE
from runner.training.clock import Clock
from runner.training.hooks import setup as hook_setup
from runner.training.launch import Launch
from runner.training.rates.learning_rates import LearningRates
from runner.training.resolve import Runtime, resolve
from runner.training.workload import FromConfig, Past, Workload

if TYPE_CHECKING:
    from runner.engine.engine import CompiledModel, Engine
    from runner.engine.interface import Trainer
    from runner.engine.model_info import ReportedMetrics


@dataclass(frozen=True)
class Experiment:
    """A run that is ready to train."""

    config: ResolvedConfig
    data: PreparedData
    engine: Trainer
    hooks: hook_setup.Hooks
    names: MetricNames
    rates: LearningRates
    clock: Clock
    cluster: Cluster
    model_files: Mapping[str, bytes]  # what the model needs to be built again


def load_config(document: Document, plugins: Snapshot, reporter: Reporter, cluster: Cluster | None = None) -> Config:
    """Load the plugins and check the config. All that needs neither them nor TensorFlow is checked first."""
    cluster = cluster or Cluster()
    training = check_structure(document, reporter.note)
    known = check_built_ins(document, plugins, reporter.note)
    hook_setup.make_hooks({label: choice for label, choice in known.items() if choice.component.built_in})
    agreement.require_same_code(cluster, plugins)
    runtime.choose_onednn(training.onednn)
    kinds = document.get(("data", "columns"))
    if plugins.entries or (isinstance(kinds, dict) and "image" in map(str.lower, map(str, kinds.values()))):
        # Reading the data then runs operations, which fixes the threads.
        _load_tensorflow(training, reporter, cluster)
    load_plugins(plugins)
    return check_config(document, reporter.note, plugins.as_listed(SOURCE))


@contextmanager
def prepare(
    config: Config, launch: Launch, past: Past | None = None, workload: Workload | None = None
) -> Iterator[Experiment]:
    """Read the data, build and compile the model, and resolve the config. Each of the launch's workers makes this call.

    By default the run is a new one, of the components that the config names.
    """
    past, workload = past or Past(launch.data or LoadContext()), workload or FromConfig()
    reporter, cluster, clock, is_new = launch.reporter, launch.cluster, Clock(), past.fingerprint is None
    agreement.require_same_config(cluster, config)
    hooks = hook_setup.make_hooks(config.hooks, launch.hooks)
    data = workload.read_data(config, past, reporter)
    agreement.require_same_data(cluster, data.fingerprint)
    check_postprocessing(config.training, data)
    if config.blend:
        from runner.blending.fold import require_blendable

        require_blendable(config, data)
    in_force = _start_runtime(config.training, is_new, reporter, cluster)
    mode = agreement.compile_mode_for(config.training, cluster.replicas, is_new, reporter.note)
    callbacks, callback_entries = workload.callbacks(config, reporter)
    hooks |= {hook_setup.CALLBACKS_LABEL: callbacks} if callbacks else {}

    reporter.stage("Building the model")
    from runner.engine.builder import BuildRequest
    from runner.engine.execution.failures import explaining_memory
    from runner.engine.feeds.batch_checks import stateful_warnings

    building, unfreeze = (
        BuildContext(dict(past.model_files), reporter.note, reporter.progress),
        hook_setup.of_kind(hooks, Unfreeze),
    )
    request = BuildRequest(config, data, mode, past.checkpoint, cluster, building, unfreeze, partial(_engine, cluster))
    with explaining_memory(config), workload.build(request) as builder:
        reported = builder.reported_metrics()
        names = _metric_names(reported, hooks)
        fetches = hook_setup.check_hooks(hooks, names, reported.fetchable)
        reporter.stage("Compiling")
        with clock.spending("compiling"):
            engine = builder.compile(fetches)
        for warning in stateful_warnings(engine.model, data):
            reporter.warn(warning)
        resolved = resolve(config, data, in_force, engine.info, names, hooks, callback_entries)
        data.spec = replace(data.spec, output=resolved.model.output)
        yield Experiment(resolved, data, engine, hooks, names, LearningRates(resolved), clock, cluster, building.files)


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
        open_ended=reported.open_ended or any(map(hook_setup.runs_user_code, hooks.values())),
    )


def _engine(cluster: Cluster, compiled: CompiledModel) -> Engine:
    from runner.distributed.chief import ChiefEngine
    from runner.engine.engine import Engine

    return ChiefEngine(compiled, cluster) if cluster.size > 1 and cluster.is_chief else Engine(compiled)
