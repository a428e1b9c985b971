"""What `predict`, `evaluate` and `export` ask of a run, whether it holds one model or a blend of several."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Generic, Protocol, TypeVar

import numpy as np

from runner.aliases import Array, JsonObject, Note, Tensor
from runner.blending.layers import Use
from runner.config.document import Document
from runner.config.schema import Config
from runner.data.prepare import PreparedData, precision_of
from runner.data.preprocessor import Arrays, Preprocessor, ServingInputs, Tensors
from runner.data.spec import UNNAMED, DataSpec, Target, named, unnamed
from runner.data.splits import ArraySplit, Batch, StreamSplit
from runner.data.splits.arrays import array_split
from runner.errors import UsageError
from runner.postprocessing.fitted import Postprocessing
from runner.postprocessing.held_out import HeldOut, Validation
from runner.postprocessing.threshold import Threshold, is_above, shift_to
from runner.rundir.folder import RunFolder
from runner.rundir.run_record import RunRecord

if TYPE_CHECKING:
    import keras

    from runner.engine.forward import ForwardPass

Values = TypeVar("Values")


@dataclass(frozen=True)
class Prediction(Generic[Values]):
    """One target's result for a batch, as tensors or arrays."""

    value: Values  # a class's index, 0 or 1 for each label, or numbers in the target's units
    probabilities: Values | None = None  # for each class, also where there are two, or for each label
    lower: Values | None = None  # the ends of a value's interval
    upper: Values | None = None
    quantiles: Values | None = None  # along a further, last axis


class Predictor(Protocol):
    """From raw examples to answers. Its two forms, `SingleModel` and `Blend`, define the abstract part.

    TensorFlow is loaded only when the model is first needed, so bad input is reported at once.
    """

    folder: RunFolder
    record: RunRecord
    spec: DataSpec
    training: JsonObject  # the config's section
    members: Sequence[Member]  # the models that have a say
    weights: Sequence[float]  # of the `members`, in proportion
    shares_inputs: bool  # whether all the members take the same inputs
    learned_splits: tuple[str, ...]  # those splits of the last member whose rows it has learned from

    @cached_property
    @abstractmethod
    def preprocessor(self) -> Preprocessor[object]:
        """What reads raw examples."""

    @cached_property
    @abstractmethod
    def model(self) -> keras.Model:
        """One Keras model, from what `transform` gives to the outputs."""

    @cached_property
    @abstractmethod
    def postprocessing(self) -> Postprocessing:
        """The calibrations and thresholds that follow `model`."""

    @cached_property
    @abstractmethod
    def held_out(self) -> dict[str, HeldOut]:
        """The calibrated predictions for the validation rows, by target, each by a model that has not learned it."""

    @abstractmethod
    def describe_checkpoint(self) -> str:
        """Return which weights these are, in a few words."""

    @abstractmethod
    def portable(self, use: Use, in_float32: bool = False) -> Predictor:
        """Return the same weights in a model that can be written to a file and, if asked, has 32 bits for 16."""

    @abstractmethod
    def score(self, config: Config, split: ArraySplit | StreamSplit, note: Note) -> dict[str, float]:
        """Return the metrics on a split, by the very code that scores a validation."""

    @abstractmethod
    def transform(self, x: object) -> Arrays:
        """Return the model's inputs for raw examples, as the preprocessor reads them."""

    @abstractmethod
    def exported_inputs(self) -> tuple[Tensors, Tensors] | None:
        """Return `keras.Input`s for raw values and the model's inputs made from them, or None if it takes them raw."""

    @abstractmethod
    def serving_inputs(self) -> ServingInputs:
        """Return the inputs of a SavedModel, and how they become the model's."""

    @abstractmethod
    def input_name(self, member: Member, name: str) -> str:
        """Return what `model` calls one of a member's inputs."""

    def __hash__(self) -> int:
        return id(self)

    @property
    def floats(self) -> str:
        """The type in which its results are computed."""
        return precision_of(self.training["dtype_policy"])

    def as_split(self, x: object, y: object = None, weights: object = None) -> ArraySplit:
        """Return raw examples, with any encoded targets, in the form that `predict` takes."""
        return array_split((self.transform(x), y, weights), "new", self.floats)

    def output_of(self, name: str, outputs: Tensors) -> Tensor:
        """Return one target's part of the model's outputs, in `floats`. It may be symbolic."""
        import keras

        from runner.engine.objective.objective import output_for

        return keras.ops.cast(output_for(name, outputs, self.model), self.floats)

    def inputs_of(self, member: Member, inputs: Mapping[str, Values]) -> dict[str, Values]:
        """Return those of the model's inputs that belong to one member."""
        return {name: inputs[self.input_name(member, name)] for name in member.spec.inputs}

    def joined_inputs(self, inputs: Sequence[Mapping[str, Values]]) -> dict[str, Values]:
        """Return the model's inputs, given each member's. Where they share them, the first one's are enough."""
        pairs = zip(self.members, inputs, strict=not self.shares_inputs)
        return {self.input_name(member, name): value for member, each in pairs for name, value in each.items()}

    @cached_property
    def model_spec(self) -> DataSpec:
        """`spec`, with the inputs that `transform` gives and `model` takes."""
        return replace(self.spec, inputs=self.joined_inputs([each.spec.inputs for each in self.members]))

    def load_model(self) -> keras.Model:
        """Return the model for a user's own code. If each member has inputs of its own, it takes raw values."""
        model = self.model
        return model if self.shares_inputs else self.with_raw_inputs()

    def document(self, overrides: tuple[str, ...] = (), only_model: bool = False) -> Document:
        """Return the run's config with the overrides, but not what only training needs, such as a hook's password."""
        unneeded = ("name", "tags", "hooks", "callbacks")
        kept = ("model",) if only_model else [key for key in self.record.config if key not in unneeded]
        config: JsonObject = {key: self.record.config[key] for key in kept}
        if "training" in config:
            config["training"] = config["training"] | {"init_from": None, "init_skip": []}
        if self.folder.script_file.is_file():
            config["model"] = config["model"] | {"file": str(self.folder.script_model_file)}
        return self.folder.document(self.record, overrides, config)

    def outputs(self, inputs: dict[str, Tensor]) -> Tensors:
        """Return the model's outputs for tensors as the data source gives them."""
        from runner.models.building import has_forward_pass

        if not has_forward_pass(self.model):
            raise UsageError(f"{type(self.model).__name__} has no `call`, so it can't predict.")
        return self.model(unnamed(self.spec.scale_inputs(inputs)), training=False)

    def calibrated(self, outputs: Tensors) -> Tensors:
        """Return the model's outputs calibrated, in the same form. They may be symbolic."""
        from runner.engine.objective.objective import output_for

        if not self.postprocessing.calibrations:
            return outputs
        spec, found = self.spec, {name: output_for(name, outputs, self.model) for name in self.spec.targets}
        for name, calibration in self.postprocessing.calibrations.items():
            found[name] = calibration.of_output(self.output_of(name, outputs), spec.targets[name], spec.gives_logits)
        return unnamed(found)

    def keeps_outputs(self, outputs: Tensors) -> bool:
        """Whether these are several outputs of a custom task or a script's model, which belong to no target."""
        is_nested = isinstance(outputs, Mapping | list | tuple)
        return is_nested and (self.spec.task == "custom" or self.folder.script_file.is_file())

    def decide(self, outputs: Tensors) -> dict[str, Prediction[Tensor]]:
        """Return the predictions by target, or else each output as it is."""
        import tensorflow as tf

        if self.keeps_outputs(outputs):
            found = outputs if isinstance(outputs, dict) else dict(enumerate(tf.nest.flatten(outputs)))
            return {str(name): Prediction(each) for name, each in found.items()}
        outputs, thresholds = self.calibrated(outputs), self.postprocessing.thresholds
        return {
            name: decide_one(target, self.output_of(name, outputs), self.spec.gives_logits, thresholds.get(name, 0.5))
            for name, target in self.spec.targets.items()
        }

    def predict(self, split: ArraySplit | StreamSplit) -> Iterator[tuple[Batch, dict[str, Prediction[Array]]]]:
        """Yield each batch, in order, with its predictions as arrays."""
        forward = self._forward
        for batch, rows in self._forward_pass.batches(split):
            results = forward(batch["x"])
            yield batch, {name: Prediction(**_first_rows(parts, rows)) for name, parts in results.items()}

    def numbers_for(self, x: object) -> Array:
        """Return [rows, classes or values] for raw examples of a single target: probabilities, or else its values."""
        found = [each[UNNAMED] for _, each in self.predict(self.as_split(x))]
        values = np.concatenate([each.value if each.probabilities is None else each.probabilities for each in found])
        return values.reshape(len(values), -1)

    def with_raw_inputs(self) -> keras.Model:
        """Return a model that takes raw values and gives what `_keras_results` does: the model itself, if it does."""
        import keras

        spec = self.spec
        exported = self.exported_inputs()
        is_encoded = any(target.std for target in spec.targets.values())
        if not exported and spec.scale is None and not is_encoded and not self.postprocessing:
            return self.model
        inputs, encoded = exported or (spec.keras_inputs(),) * 2
        outputs = self.model(unnamed(spec.scale_inputs(named(encoded))))
        return keras.Model(inputs, self._keras_results(outputs) if is_encoded or self.postprocessing else outputs)

    def _keras_results(self, outputs: Tensors) -> Tensors:
        """Return the outputs calibrated, or in the target's units.

        One logit can't be both the true probability and a choice at another threshold, so then each has an output.
        """

        from runner.engine.objective.objective import output_for

        spec, thresholds = self.spec, self.postprocessing.thresholds
        results = dict(outputs) if isinstance(outputs, Mapping) and UNNAMED not in spec.targets else {}
        outputs = self.calibrated(outputs)
        for name, target in spec.targets.items():
            output = output_for(name, outputs, self.model)
            if name in thresholds:
                decided = decide_one(target, self.output_of(name, outputs), spec.gives_logits, thresholds[name])
                results.pop(name, None)
                results |= {
                    titled(name, "prediction"): decided.value,
                    titled(name, "probabilities"): decided.probabilities,
                }
            else:
                results[name] = target.in_units(self.output_of(name, outputs)) if target.std else output
        return unnamed(results)

    def _session(self) -> AbstractContextManager[None]:
        """Return the block in which the model is built or traced, apart from the caller's global state."""
        from runner.models.building import own_session

        return own_session(self.record.config["seed"], self.training["dtype_policy"])

    @cached_property
    def _forward(self) -> Callable[[dict[str, Tensor]], dict[str, dict[str, Tensor]]]:
        """The step from a batch's inputs to the fields of each `Prediction`, traced once for all blocks."""

        def forward(inputs: dict[str, Tensor]) -> dict[str, dict[str, Tensor]]:
            with self._session():
                return {name: vars(each) for name, each in self.decide(self.outputs(inputs)).items()}

        return self._forward_pass.traced(forward)

    @cached_property
    def _forward_pass(self) -> ForwardPass:
        model = self.model
        from runner.engine.forward import ForwardPass

        return ForwardPass(model, self.model_spec, self.training["batch_size"], self.training["compile"] == "eager")


class Member(Predictor, Protocol):
    """A predictor that was trained as one run, and so has rows of its own."""

    @cached_property
    @abstractmethod
    def data(self) -> PreparedData:
        """The run's own splits. A caller that has read them already may set this."""

    @cached_property
    @abstractmethod
    def validation(self) -> Validation:
        """The model's own outputs for the validation rows."""


def _first_rows(parts: dict[str, Tensor], rows: int | None) -> dict[str, Array]:
    return {name: np.asarray(each)[:rows] for name, each in parts.items() if each is not None}


def decide_one(target: Target, output: Tensor, gives_logits: bool, threshold: Threshold) -> Prediction[Tensor]:
    """Return one target's prediction from its calibrated output, which may be symbolic."""
    import keras

    if target.task == "custom":
        return Prediction(output)
    if target.outputs == 1 and (len(output.shape) == 1 or output.shape[-1] != 1):
        output = output[..., None]
    if target.task == "regression":
        values = target.in_units(output)
        return Prediction(values[..., 0] if target.outputs == 1 else values)
    probabilities = keras.activations.get(target.activation)(output) if gives_logits else output
    if isinstance(threshold, tuple):
        return Prediction(_likeliest(shift_to(threshold).of_output(output, target, gives_logits)), probabilities)
    if target.is_multiclass:
        return Prediction(_likeliest(output), probabilities)
    chosen = keras.ops.cast(is_above(output, threshold, gives_logits), "int32")
    if target.is_binary:
        return Prediction(chosen[..., 0], keras.ops.concatenate([1 - probabilities, probabilities], -1))
    return Prediction(chosen, probabilities)


def _likeliest(output: Tensor) -> Tensor:
    import keras
    import tensorflow as tf

    is_symbolic = keras.backend.is_keras_tensor(output)  # Keras's own adds operations, which an export would carry
    return keras.ops.argmax(output, -1) if is_symbolic else tf.argmax(output, -1, output_type=tf.int32)


def titled(target: str, title: str) -> str:
    """Return a result's title, which begins with its target's name if that has one."""
    return title if target == UNNAMED else f"{target}_{title}"
