"""What a worker other than the chief does once its engine is built."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from runner.distributed.cluster import ChiefFinished, Cluster
from runner.errors import RunnerError

if TYPE_CHECKING:
    from runner.engine.engine import Engine

_METHODS = ("train", "evaluate", "postprocess", "reset_metrics", "get_state", "set_state")


def serve(cluster: Cluster, engine: Engine) -> None:
    """Repeat the calls of the chief's engine, until the chief ends the run."""
    with suppress(ChiefFinished):
        while True:
            method, arguments = cluster.receive_call()
            if method not in _METHODS:
                raise RunnerError(f"Worker 0 asked for an unknown call, {method!r}.")
            getattr(engine, method)(*arguments)
