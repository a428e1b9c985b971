"""What the workers of one run must have in common."""

import hashlib
from pathlib import Path

from runner.aliases import Note
from runner.config.schema import Compile, Config, TrainingSettings
from runner.config.values import flatten
from runner.data.fingerprint import Fingerprint
from runner.distributed.cluster import Cluster
from runner.errors import bad_setting
from runner.plugins.snapshot import Snapshot
from runner.version import __version__


def require_same_code(cluster: Cluster, plugins: Snapshot) -> None:
    """End the run unless all workers have the same plugins and the same version of this package."""
    code = {f"plugin {name}": _digest(module.source) for name, module in plugins.modules.items()}
    cluster.require_same("other code", code | {"plugins": len(plugins.entries), "runner's version": __version__})


def require_same_config(cluster: Cluster, config: Config) -> None:
    """End the run unless all workers have the same settings. Paths may differ between machines."""
    choices = {"data": config.source, "model": config.architecture} | {f"hooks.{k}": v for k, v in config.hooks.items()}
    paths = {
        f"{key}.{name}" for key, each in choices.items() for name, x in each.parameters.items() if isinstance(x, Path)
    }
    places = {*paths, "name", "plugins", "training.init_from"}
    cluster.require_same(
        "another config", {key: x for key, x in flatten(config.to_mapping()).items() if key not in places}
    )


def require_same_data(cluster: Cluster, fingerprint: Fingerprint) -> None:
    """End the run unless all workers have read the same data."""
    splits = {f"{name} split": digest[:12] for name, digest in fingerprint.splits.items()}
    files = {"files": _digest(" ".join(fingerprint.digests).encode())}
    cluster.require_same("other data", {"splits": splits, "files": files}.get(fingerprint.decides, splits | files))


def compile_mode_for(training: TrainingSettings, replicas: int, is_new: bool, note: Note) -> Compile:
    """Return the `compile` setting that so many replicas can use, and refuse settings that they can't."""
    if replicas == 1:
        return training.compile
    if training.batch_size < replicas:
        cause = f"is shared among all {replicas} replicas, so it can't be less than that."
        raise bad_setting(("training", "batch_size"), cause)
    if training.compile in ("xla", "eager"):
        if is_new:
            raise bad_setting(("training", "compile"), "several replicas run only as a `graph`.")
        note(f"Several replicas run as a graph, not with {training.compile}.")
    return "graph"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]
