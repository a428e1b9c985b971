"""The chief sends each call that touches the model to the other workers, who make the same one."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

import numpy as np

from runner.aliases import JsonObject
from runner.distributed.cluster import ChiefFinished, Cluster
from runner.engine.engine import CompiledModel, Engine
from runner.engine.interface import Trainer
from runner.engine.step_results import EvaluationListener, Rates, StepResults
from runner.errors import RunnerError
from runner.rundir.tensor_file import Arrays

if TYPE_CHECKING:
    from runner.engine.engine import Engine

_METHODS = ("train", "evaluate", "postprocess", "reset_metrics", "get_state", "set_state")


class ChiefEngine(Engine):
    """An engine that keeps the other workers in step, so the loop needn't know of them."""

    def __init__(self, compiled: CompiledModel, cluster: Cluster) -> None:
        super().__init__(compiled)
        self._cluster = cluster

    def train(self, epoch: int, batch: int, rates: Rates) -> StepResults:
        self._cluster.send_call("train", epoch, batch, rates)
        return super().train(epoch, batch, rates)

    def evaluate(self, split: str, listener: EvaluationListener | None = None) -> dict[str, float] | None:
        self._cluster.send_call("evaluate", split)
        return super().evaluate(split, listener)

    def postprocess(self, postprocessing: JsonObject) -> None:
        self._cluster.send_call("postprocess", postprocessing)
        super().postprocess(postprocessing)

    def reset_metrics(self) -> None:
        self._cluster.send_call("reset_metrics")
        super().reset_metrics()

    def get_state(self) -> Arrays:
        self._cluster.send_call("get_state")
        return super().get_state()

    def set_state(self, arrays: Arrays) -> None:
        super().set_state(arrays)  # first, so that arrays that don't fit are reported once
        self._cluster.send_call("set_state", arrays=arrays)

    @contextmanager
    def lending_model(self, borrower: str) -> Iterator[None]:
        """Also pass on what was assigned to the model's variables, since hooks run on the chief alone."""
        variables = self._compiled.variables.groups["model"]
        before = [variable.read_value() for variable in variables]
        with super().lending_model(borrower):
            yield
        if not all(np.array_equal(then, now.numpy()) for then, now in zip(before, variables, strict=True)):
            self.set_state(self.get_state())


def serve(cluster: Cluster, engine: Trainer) -> None:
    """Repeat the calls of the chief's engine, until the chief ends the run."""
    with suppress(ChiefFinished):
        while True:
            method, arguments = cluster.receive_call()
            if method not in _METHODS:
                raise RunnerError(f"Worker 0 asked for an unknown call, {method!r}.")
            getattr(engine, method)(*arguments)
