"""The hook that logs to TensorBoard."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

from runner.aliases import JsonObject
from runner.config.values import flatten, show
from runner.hooks.base import Hook, Values
from runner.hooks.context import Context
from runner.hooks.running_mean import RunningMean
from runner.plugins.registry import register_hook
from runner.rundir.event_file import EventFile

if TYPE_CHECKING:
    from tensorboard.compat.proto.summary_pb2 import Summary

_NOT_METRICS = ("step", "epoch", "seconds")


@register_hook("tensorboard")
class TensorBoard(Hook):
    """Writes scalars, hyperparameters and the model's graph to tensorboard/ in the run's folder."""

    def __init__(self) -> None:
        self.loss = RunningMean()
        self.step = 0  # of the latest event
        self.is_restored = False
        self._opened = ExitStack()

    def setup(self, context: Context) -> None:
        self.events = self._opened.enter_context(closing(EventFile(context.run_dir / "tensorboard")))

    def before_train(self, context: Context) -> None:
        if not self.is_restored:
            self.events.rewind(0, 0)
        if not self.events.length:
            self.events.append(0, summary=_hyperparameters(context.config))
            if graph := _model_graph(context):
                self.events.append(0, graph_def=graph)

    def observe(self, context: Context, values: Values) -> None:
        self.loss.add(values["loss"], values["weight"])

    def trigger(self, context: Context) -> None:
        self._scalars(context.global_step, {"loss": self.loss.value, "learning_rate": context.learning_rate}, "recent/")
        self.loss = RunningMean()

    def after_record(self, context: Context, kind: str, record: Values) -> None:
        if kind != "event":
            scalars = {name: value for name, value in record.items() if name not in _NOT_METRICS}
            self._scalars(record["step"], scalars, "" if kind == "validation" else "steps/")

    def after_validation(self, context: Context) -> None:
        if context.split == "test":
            self._scalars(context.global_step, {k: v for k, v in context.metrics.items() if k.startswith("test_")})

    def after_train(self, context: Context) -> None:
        self._opened.close()

    def state_dict(self) -> JsonObject:
        return {"length": self.events.length, "step": self.step, "loss": dict(vars(self.loss))}

    def load_state_dict(self, state: JsonObject) -> None:
        """Restore the state, and drop the events of the steps that the run is about to repeat."""
        self.loss, self.is_restored = RunningMean(**state["loss"]), True
        self.step = state.get("step", sys.maxsize)  # format 1 has none
        self.events.rewind(state["length"], self.step)

    def _scalars(self, step: int, scalars: Mapping[str, float | None], prefix: str = "") -> None:
        from tensorboard.compat.proto.summary_pb2 import Summary

        values = [Summary.Value(tag=prefix + name, simple_value=v) for name, v in scalars.items() if v is not None]
        self.events.append(step, summary=Summary(value=values))
        self.step = step


def _hyperparameters(config: Mapping[str, object]) -> Summary:
    from tensorboard.plugins.hparams.summary_v2 import hparams_pb

    given = {key: value for key, value in flatten(config).items() if value is not None}
    return hparams_pb({key: value if isinstance(value, int | float) else show(value) for key, value in given.items()})


def _model_graph(context: Context) -> bytes | None:
    import tensorflow as tf

    from runner.models.building import has_forward_pass, input_signature

    if not has_forward_pass(context.model) or context.config["training"]["compile"] == "eager":
        return None
    forward = tf.function(lambda x: context.model(x), autograph=False).get_concrete_function(
        input_signature(context.spec)
    )
    return bytes(forward.graph.as_graph_def().SerializeToString())
