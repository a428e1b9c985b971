"""What an exported file is to compute, whatever its format, and some rows to try it on."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property

import keras
import numpy as np
import tensorflow as tf

from runner.aliases import Array, Tensor
from runner.data.preprocessor import ServingInputs, Tensors
from runner.data.spec import DataSpec, Input, Target, named, unnamed
from runner.data.splits import ArraySplit
from runner.engine.objective.objective import output_for
from runner.errors import UsageError
from runner.inference.predictor import Prediction, Predictor, decide_one, titled
from runner.internals.layers import all_layers
from runner.internals.patching import patched
from runner.models.building import has_fixed_batch, has_forward_pass
from runner.models.pretrained import ExportNeeds, export_needs

Results = dict[str, Tensor]  # a file's outputs, by name

_MADE_UP_ROWS = 8


class Servable(ABC):
    """A model or one of its layers, with whatever comes before and after it."""

    model: keras.Layer
    predictor: Predictor

    @abstractmethod
    def serving_inputs(self, is_served: bool) -> ServingInputs:
        """Return the inputs, and how they become the model's. A SavedModel's may take more than the others."""

    @abstractmethod
    def results(self, inputs: Tensors) -> Results:
        """Return the outputs for what the `serving_inputs` have encoded."""

    @abstractmethod
    def as_keras(self) -> keras.Model:
        """Return all of it as one Keras model."""

    def from_keras(self, outputs: Tensors) -> Results:
        """Return those of the `results` that the outputs of `as_keras` stand for."""
        return by_name(outputs)

    @property
    @abstractmethod
    def examples(self) -> dict[str, Array] | None:
        """A few rows for each of the plain `serving_inputs`, if any are known."""

    @abstractmethod
    def expected(self) -> dict[str, Array]:
        """Return what the run itself gives for the `examples`."""

    @property
    def is_half_precision(self) -> bool:
        """Whether the run computes with 16 bits, so that its own results are rough."""
        return "16" in self.predictor.record.config["training"]["dtype_policy"]

    @property
    def needs(self) -> ExportNeeds:
        """What its layers need, beyond Keras and TensorFlow."""
        return export_needs(all_layers(self.model), bool(self.predictor.spec.text_inputs))

    @property
    def targets(self) -> dict[str, Target]:
        """The targets that the results are predictions of."""
        return {}

    @property
    def column_names(self) -> Mapping[str, str]:
        """The users' own name for each input that has another here."""
        return {}


class WholeModel(Servable):
    """From raw values to predictions. `predictor` is what is written, and `original` what it must agree with."""

    def __init__(self, original: Predictor, predictor: Predictor) -> None:
        self.original, self.predictor, self.model = original, predictor, predictor.model

    def serving_inputs(self, is_served: bool) -> ServingInputs:
        if not has_forward_pass(self.model):
            raise UsageError(f"{type(self.model).__name__} has no `call`, so there is nothing to serve. Try --part.")
        served = self.predictor.serving_inputs()
        if is_served:
            return served
        if served.plain_signature:
            return replace(served, signature=served.plain_signature, from_plain=dict)
        exported, spec = self.predictor.exported_inputs(), self.predictor.spec
        if exported or not self._takes_bytes(served):
            return ServingInputs.of(*exported or [spec.keras_inputs()])
        return ServingInputs(tf.TensorSpec((None, *spec.input_shape), tf.uint8, "x"), lambda x: tf.cast(x, tf.float32))

    def results(self, inputs: Tensors) -> Results:
        return self._titled(self.predictor.decide(self.predictor.outputs(named(inputs))))

    def as_keras(self) -> keras.Model:
        return self.predictor.with_raw_inputs()

    def from_keras(self, outputs: Tensors) -> Results:
        predictor = self.predictor
        if predictor.keeps_outputs(outputs):
            return self._titled(predictor.decide(outputs))
        results: Results = {}
        for name, target in predictor.spec.targets.items():
            if name in predictor.postprocessing.thresholds:
                results[titled(name, "probabilities")] = outputs[titled(name, "probabilities")]
            else:
                output = tf.cast(output_for(name, outputs, self.model), tf.float64)
                in_units = replace(target, std=None)
                results |= self._titled({name: decide_one(in_units, output, predictor.spec.gives_logits, 0.5)})
        return results

    @property
    def examples(self) -> dict[str, Array] | None:
        return self._examples and named(self._examples[1])

    def expected(self) -> dict[str, Array]:
        batches = [self._titled(predictions) for _, predictions in self.original.predict(self.example_split())]
        return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}

    def example_split(self) -> ArraySplit:
        """Return the `examples` as `predict` gives them to the model."""
        assert self._examples
        return self.original.as_split(self._examples[0])

    @property
    def targets(self) -> dict[str, Target]:
        return self.predictor.spec.targets

    @property
    def column_names(self) -> Mapping[str, str]:
        return self.predictor.preprocessor.column_names()

    @cached_property
    def _examples(self) -> tuple[object, object] | None:
        """Raw inputs, and the same for the `serving_inputs`."""
        preprocessor, spec = self.predictor.preprocessor, self.predictor.spec
        if preprocessor.defines("export_examples") or not preprocessor.is_built_in:
            return preprocessor.export_examples()
        rows = self.predictor.training["batch_size"] if has_fixed_batch(self.model) else _MADE_UP_ROWS
        return (unnamed({name: _made_up(each, spec, rows) for name, each in spec.inputs.items()}),) * 2

    def _takes_bytes(self, served: ServingInputs) -> bool:
        """Whether the raw values are pixels from 0 to 255."""
        return bool(
            getattr(served.signature, "dtype", None) == tf.uint8 and (self.predictor.spec.scale or 0) >= 1 / 255
        )

    def _titled(self, predictions: Mapping[str, Prediction[Tensor]]) -> Results:
        results = {}
        for name, prediction in predictions.items():
            results[titled(name, "prediction")] = _as_label(prediction.value, self.targets.get(name))
            if prediction.probabilities is not None:
                results[titled(name, "probabilities")] = prediction.probabilities
        return results


def by_name(outputs: Tensors) -> Results:
    """Return a layer's outputs under their keys, or as `output`, or as `output_0`, `output_1` and so on."""
    if isinstance(outputs, Mapping):
        return dict(outputs)
    flat = tf.nest.flatten(outputs)
    return {"output": flat[0]} if len(flat) == 1 else {f"output_{index}": each for index, each in enumerate(flat)}


@contextmanager
def without_cudnn(model: keras.Model) -> Iterator[None]:
    """Have recurrent layers use plain operations. Traced beside a GPU, they would need one ever after."""
    with ExitStack() as stack:
        for layer in all_layers(model):
            if hasattr(layer, "use_cudnn"):
                stack.enter_context(patched(layer, "use_cudnn", False))
        yield


def labels_of(target: Target) -> list[int] | list[str]:
    """Return a target's labels as an export gives them: as whole numbers, or else as text."""
    labels = list(target.classes or range(target.outputs))
    return labels if all(isinstance(label, int) for label in labels) else target.names


def _as_label(value: Tensor, target: Target | None) -> Tensor:
    """Turn a class's index into its label. Any other value stays as it is."""
    return tf.gather(labels_of(target), value) if target and target.task == "classification" else value


def _made_up(wanted: Input, spec: DataSpec, rows: int) -> Array:
    """Return values that nearly any model can take: pixels, indices of 0 or 1, or numbers between those."""
    generator, shape = np.random.default_rng(0), (wanted.sample_rows or rows, *wanted.sample_shape)
    if wanted.dtype == "string":
        return generator.choice(np.array(["a few words", "the", ""], object), shape)
    if spec.scale:
        return generator.integers(round(min(255, 1 / spec.scale)) + 1, size=shape).astype(wanted.dtype)
    values = generator.random(shape)
    return (values if "float" in wanted.dtype else values.round()).astype(wanted.dtype)
