"""The hook that logs to TensorBoard."""

from __future__ import annotations

import io
from collections.abc import Mapping
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING

from runner.aliases import JsonObject
from runner.config.values import flatten, show
from runner.hooks.base import Values
from runner.hooks.context import Context
from runner.hooks.running_mean import RunningMean
from runner.hooks.tracker import Tracker
from runner.plugins.registry import register_hook
from runner.rundir.event_file import EventFile
from runner.rundir.media import Media

if TYPE_CHECKING:
    from tensorboard.compat.proto.summary_pb2 import Summary


@register_hook("tensorboard")
class TensorBoard(Tracker):
    """Write the metrics, logged media, hyperparameters and the model's graph to tensorboard/ in the run's folder."""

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
        loss = {} if self.loss.value is None else {"recent/loss": self.loss.value}
        self.write_scalars(context.global_step, loss | {"recent/learning_rate": context.learning_rate})
        self.loss = RunningMean()

    def write_scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        from tensorboard.compat.proto.summary_pb2 import Summary

        self._write(step, Summary(value=[Summary.Value(tag=name, simple_value=v) for name, v in scalars.items()]))

    def write_media(self, media: Media) -> None:
        self._write(media.step, {"image": _image, "text": _text, "histogram": _histogram}[media.type](media))

    def after_train(self, context: Context) -> None:
        self._opened.close()

    def state_dict(self) -> JsonObject:
        return {"length": self.events.length, "step": self.step, "loss": dict(vars(self.loss))}

    def load_state_dict(self, state: JsonObject) -> None:
        """Restore the state, and drop the events of the steps that the run is about to repeat."""
        self.loss, self.is_restored = RunningMean(**state["loss"]), True
        self.step = state["step"]
        self.events.rewind(state["length"], self.step)

    def _write(self, step: int, summary: Summary) -> None:
        self.events.append(step, summary=summary)
        self.step = step


def _image(media: Media) -> Summary:
    from PIL import Image
    from tensorboard.compat.proto.summary_pb2 import Summary

    width, height = Image.open(io.BytesIO(media.content)).size
    image = Summary.Image(height=height, width=width, encoded_image_string=media.content)
    return Summary(value=[Summary.Value(tag=media.name, image=image)])


def _text(media: Media) -> Summary:
    """TensorBoard reads text as Markdown. Indented, it is a block of code, which is shown as it is."""
    from tensorboard.plugins.text.summary_v2 import text_pb

    return text_pb(media.name, "\n".join(f"    {line}" for line in media.text.splitlines()))


def _histogram(media: Media) -> Summary:
    from tensorboard.compat.proto.summary_pb2 import HistogramProto, Summary

    found = media.histogram
    count, edges = sum(found["counts"]), found["edges"]
    moments = {"sum": count * found["mean"], "sum_squares": count * (found["mean"] ** 2 + found["std"] ** 2)}
    buckets = {"bucket_limit": edges[1:], "bucket": found["counts"]}
    histogram = HistogramProto(min=edges[0], max=edges[-1], num=count, **moments, **buckets)
    return Summary(value=[Summary.Value(tag=media.name, histo=histogram)])


def _hyperparameters(config: Mapping[str, object]) -> Summary:
    from tensorboard.plugins.hparams.summary_v2 import hparams_pb

    given = {key: value for key, value in flatten(config).items() if value is not None}
    return hparams_pb({key: value if isinstance(value, int | float) else show(value) for key, value in given.items()})


def _model_graph(context: Context) -> bytes | None:
    import tensorflow as tf

    from runner.models.building import has_forward_pass, input_signature

    if (
        not (context.spec.inputs and has_forward_pass(context.model))
        or context.config["training"]["compile"] == "eager"
    ):
        return None
    forward = tf.function(lambda x: context.model(x), autograph=False).get_concrete_function(
        input_signature(context.spec)
    )
    return bytes(forward.graph.as_graph_def().SerializeToString())
