"""What the workers of one run must have in common."""

import hashlib
from collections.abc import Callable
from pathlib import Path

from runner.config.schema import Config, TrainingSettings
from runner.config.values import flatten
from runner.data.fingerprint import Fingerprint
from runner.distributed.cluster import Cluster
from runner.errors import bad_setting
from runner.plugins.snapshot import Snapshot
from runner.version import __version__


def require_same_code(team: Cluster, plugins: Snapshot) -> None:
    code = {f"plugin {name}": _digest(module.source) for name, module in plugins.modules.items()}
    team.require_same("other code", code | {"plugins": len(plugins.entries), "runner's version": __version__})


def require_same_config(team: Cluster, config: Config) -> None:
    """Paths may differ between machines."""
    choices = {"data": config.source, "model": config.architecture} | {f"hooks.{k}": v for k, v in config.hooks.items()}
    paths = {
        f"{key}.{name}" for key, each in choices.items() for name, x in each.parameters.items() if isinstance(x, Path)
    }
    places = {*paths, "name", "plugins", "training.init_from"}
    team.require_same(
        "another config", {key: x for key, x in flatten(config.to_mapping()).items() if key not in places}
    )


def require_same_data(team: Cluster, fingerprint: Fingerprint) -> None:
    splits = {f"{name} split": digest[:12] for name, digest in fingerprint.splits.items()}
    files = {"files": _digest(" ".join(fingerprint.digests).encode())}
    team.require_same("other data", {"splits": splits, "files": files}.get(fingerprint.decides, splits | files))


def fit_to_replicas(training: TrainingSettings, replicas: int, is_new: bool, note: Callable[[str], None]) -> None:
    if replicas == 1:
        return
    if training.batch_size < replicas:
        raise bad_setting(
            ("training", "batch_size"), f"is that of all {replicas} replicas together, so it can't be less."
        )
    if training.compile in ("xla", "eager"):
        if is_new:
            raise bad_setting(("training", "compile"), "several replicas run only as a `graph`.")
        note(f"Several replicas run as a graph, not with {training.compile}.")
        training.compile = "graph"


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]
