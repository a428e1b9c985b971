"""Event files for TensorBoard."""

import io
import os
import time
from collections.abc import Mapping
from typing import Any

from runner.config.values import flatten, show
from runner.hooks.base import Hook, Values
from runner.hooks.context import Context
from runner.hooks.running_mean import RunningMean
from runner.plugins.registry import register_hook

_NOT_METRICS = ("step", "epoch", "seconds")


@register_hook("tensorboard")
class TensorBoard(Hook):
    """Scalars, hyperparameters and the model's graph, under tensorboard/ in the run's folder."""

    def __init__(self) -> None:
        # One file for the whole run. Its length is the state, so a resume cuts back exactly the steps it repeats.
        self.length = 0
        self.loss = RunningMean()

    def setup(self, context: Context) -> None:
        self.file = context.run_dir / "tensorboard" / "events.out.tfevents.runner"
        self.file.parent.mkdir(exist_ok=True)

    def before_train(self, context: Context) -> None:
        self._cut_back()
        if not self.length:
            self._append(0, file_version="brain.Event:2")
            self._append(0, summary=_hyperparameters(context.config))
            if graph := _model_graph(context):
                self._append(0, graph_def=graph)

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

    def state_dict(self) -> dict[str, Any]:
        return {"length": self.length, "loss": dict(vars(self.loss))}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.length, self.loss = state["length"], RunningMean(**state["loss"])
        self._cut_back()

    def _cut_back(self) -> None:
        self.file.touch()
        if self.file.stat().st_size < self.length:  # deleted, or its end was lost with the machine
            self.length = _whole_records(self.file.read_bytes())
        os.truncate(self.file, self.length)

    def _scalars(self, step: int, scalars: Mapping[str, float | None], prefix: str = "") -> None:
        from tensorboard.compat.proto.summary_pb2 import Summary

        values = [Summary.Value(tag=prefix + name, simple_value=v) for name, v in scalars.items() if v is not None]
        self._append(step, summary=Summary(value=values))

    def _append(self, step: int, **content: Any) -> None:
        from tensorboard.compat.proto.event_pb2 import Event
        from tensorboard.summary.writer.record_writer import RecordWriter

        record = io.BytesIO()
        RecordWriter(record).write(Event(wall_time=time.time(), step=step, **content).SerializeToString())
        with self.file.open("ab") as file:
            self.length += file.write(record.getvalue())


def _whole_records(content: bytes) -> int:
    """Where the last whole record ends. A record is its length in 8 bytes, its data, and two checksums of 4."""
    end = 0
    while (following := end + 16 + int.from_bytes(content[end : end + 8], "little")) <= len(content):
        end = following
    return end


def _hyperparameters(config: Mapping[str, Any]) -> Any:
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
