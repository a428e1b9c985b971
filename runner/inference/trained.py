"""A run's model, from its folder alone."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np

import runner.training  # noqa: F401  (registers the built-ins)
from runner import runtime
from runner.aliases import Array, JsonObject, Tensor
from runner.config.compose import compose
from runner.config.document import Document
from runner.config.sections import check_model
from runner.data.prepare import precision_of
from runner.data.preprocessor import Arrays, Preprocessor, Tensors, load_preprocessor
from runner.data.spec import UNNAMED, DataSpec, Target, unnamed
from runner.data.splits import ArraySplit, Batch, StreamSplit
from runner.errors import UsageError
from runner.plugins.loading import load_plugins
from runner.plugins.snapshot import Snapshot
from runner.results.summary import checkpoint_step
from runner.rundir.checkpoints import FOR_PREDICTION
from runner.rundir.folder import RunFolder

if TYPE_CHECKING:
    import keras

_BATCH_FACTOR = 8  # without a backward pass, more rows fit
_VECTOR_ROWS = 8192  # a vector is so quick to compute that the calls would otherwise take most of the time
_VECTOR_VALUES = 2**21  # in a batch's inputs and outputs

Values = TypeVar("Values")


@dataclass(frozen=True)
class Prediction(Generic[Values]):
    """One target's result for a batch, as tensors or arrays."""

    value: Values  # a class's index, 0 or 1 for each label, or numbers in the target's units
    probabilities: Values | None = None  # for each class, also where there are two, or for each label


class Trained:
    """A run's model at one checkpoint, with its preprocessor.

    TensorFlow is loaded only when the model is first needed, so bad input is reported at once.
    """

    def __init__(self, folder: RunFolder, choice: str | int, with_optimizer: bool = False) -> None:
        self.folder = folder
        self.record = folder.read_record()
        groups = None if with_optimizer else FOR_PREDICTION
        self.checkpoint = folder.checkpoints.load(checkpoint_step(folder, choice), groups)
        self.spec = DataSpec.from_json(self.record.data_spec)
        self.training = self.record.config["training"]
        self._code_is_loaded = False

    def document(self, overrides: tuple[str, ...] = ()) -> Document:
        """Return the run's config with the overrides, and without the hooks, which only training needs."""
        config: JsonObject = self.record.config | {"hooks": {}}
        if self.folder.script_file.is_file():
            config["model"] = config["model"] | {"file": str(self.folder.source / self.folder.SCRIPT_MODEL_FILE)}
        return compose(config, overrides, label=str(self.folder.shown / "config.yaml"), stored=True)

    @cached_property
    def preprocessor(self) -> Preprocessor[object]:
        """What turns raw examples into the model's inputs."""
        if self.spec.preprocessor and self.record.config["plugins"]:  # it may be one of theirs
            self._load_code()
        return load_preprocessor(self.spec)

    def transform(self, x: object) -> Arrays:
        """Return the model's inputs for raw examples, as the preprocessor reads them."""
        return self.preprocessor.transform(x)

    def _load_code(self) -> None:
        """Load TensorFlow and the run's copies of its plugins, once."""
        if not self._code_is_loaded:
            runtime.choose_onednn(self.training["onednn"])
            runtime.import_tensorflow()
            runtime.set_threads("auto")
            load_plugins(Snapshot.read(self.folder.source))
            self._code_is_loaded = True

    @cached_property
    def model(self) -> keras.Model:
        """The model, with the checkpoint's weights."""
        self._load_code()
        from runner.engine.weights import load_for_use
        from runner.models.building import build_model

        document = self.document()
        with document.placing_errors(), self._session():
            training = self.training
            model = build_model(check_model(document), self.spec, training["dtype_policy"], training["batch_size"])
        load_for_use(model, self.checkpoint)
        return model

    def _session(self) -> AbstractContextManager[None]:
        """Return the block in which the model is built or traced, apart from the caller's global state."""
        from runner.models.building import own_session

        return own_session(self.record.config["seed"], self.training["dtype_policy"])

    def outputs(self, inputs: dict[str, Tensor]) -> Tensors:
        """Return the model's outputs for tensors as the data source gives them."""
        from runner.models.building import has_forward_pass

        if not has_forward_pass(self.model):
            raise UsageError(f"{type(self.model).__name__} has no `call`, so it can't predict.")
        return self.model(unnamed(self.spec.scale_inputs(inputs)), training=False)

    def decide(self, outputs: Tensors) -> dict[str, Prediction[Tensor]]:
        """Return the predictions by target. With a custom task or a script's model, each output as it is."""
        import tensorflow as tf

        from runner.engine.objective.objective import output_for

        if (self.spec.task == "custom" or self.folder.script_file.is_file()) and tf.nest.is_nested(outputs):
            found = outputs if isinstance(outputs, dict) else dict(enumerate(tf.nest.flatten(outputs)))
            return {str(name): Prediction(each) for name, each in found.items()}
        floats = precision_of(self.training["dtype_policy"])
        return {
            name: _decide(target, tf.cast(output_for(name, outputs, self.model), floats), self.spec.output == "logits")
            for name, target in self.spec.targets.items()
        }

    def predict(self, split: ArraySplit | StreamSplit) -> Iterator[tuple[Batch, dict[str, Prediction[Array]]]]:
        """Yield each batch, in order, with its predictions as arrays."""
        forward = self._forward
        for batch, rows in self._batches(split):
            results = forward(batch["x"])
            yield batch, {name: Prediction(**_first_rows(parts, rows)) for name, parts in results.items()}

    @cached_property
    def _forward(self) -> Callable[[dict[str, Tensor]], dict[str, dict[str, Tensor]]]:
        """The step from a batch's inputs to the fields of each `Prediction`, traced once for all blocks."""
        model = self.model
        import tensorflow as tf

        def forward(inputs: dict[str, Tensor]) -> dict[str, dict[str, Tensor]]:
            with self._session():
                return {name: vars(each) for name, each in self.decide(self.outputs(inputs)).items()}

        is_eager = self.training["compile"] == "eager" or not model.built
        return forward if is_eager else tf.function(forward, autograph=False, reduce_retracing=True)

    def _batches(self, split: ArraySplit | StreamSplit) -> Iterator[tuple[Batch, int | None]]:
        """Yield each batch, and how many of its rows are real: a fixed batch size has the last one filled up."""
        import tensorflow as tf

        from runner.data.splits import PROBE_SEED
        from runner.models.building import has_fixed_batch

        if isinstance(split, StreamSplit):
            yield from ((batch, None) for batch in split.batches(PROBE_SEED))
            split.raise_failure()
            return
        is_fixed = has_fixed_batch(self.model)
        size = self.training["batch_size"] if is_fixed else self._batch_rows()
        for start in range(0, len(split), size):
            batch, rows = split.take(slice(start, start + size)), min(size, len(split) - start)
            inputs = {name: np.resize(x, (size, *x.shape[1:])) if is_fixed else x for name, x in batch["x"].items()}
            yield batch | {"x": {name: tf.constant(x) for name, x in inputs.items()}}, rows

    def _batch_rows(self) -> int:
        """Return the rows of a batch. Only for vectors of floats does their size tell what a row costs."""
        rows: int = self.training["batch_size"] * _BATCH_FACTOR
        inputs = self.spec.inputs.values()
        if not all(len(each.shape) == 1 and each.dtype.startswith("float") for each in inputs):
            return rows
        width = sum(each.sample_shape[0] for each in inputs) + sum(each.outputs for each in self.spec.targets.values())
        return max(rows, min(_VECTOR_ROWS, _VECTOR_VALUES // width))


def _first_rows(parts: dict[str, Tensor], rows: int | None) -> dict[str, Array]:
    return {name: np.asarray(each)[:rows] for name, each in parts.items() if each is not None}


def _decide(target: Target, output: Tensor, gives_logits: bool) -> Prediction[Tensor]:
    import keras
    import tensorflow as tf

    if target.task == "custom":
        return Prediction(output)
    if target.outputs == 1 and (output.shape.rank == 1 or output.shape[-1] != 1):
        output = output[..., None]
    if target.task == "regression":
        values = target.in_units(output)
        return Prediction(values[..., 0] if target.outputs == 1 else values)
    probabilities = keras.activations.get(target.activation)(output) if gives_logits else output
    if target.is_multiclass:
        return Prediction(tf.argmax(output, -1, output_type=tf.int32), probabilities)
    chosen = tf.cast(output > (0.0 if gives_logits else 0.5), tf.int32)
    if target.is_binary:
        return Prediction(chosen[..., 0], tf.concat([1 - probabilities, probabilities], -1))
    return Prediction(chosen, probabilities)


def class_names(target: Target) -> list[str]:
    """Return a target's labels as text, in the order of the model's outputs."""
    return [str(label) for label in target.classes or range(target.outputs)]


def titled(target: str, title: str) -> str:
    """Return a result's title, which begins with its target's name if that has one."""
    return title if target == UNNAMED else f"{target}_{title}"
