"""A run's model, from its folder alone."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Generic, TypeVar

import numpy as np

import runner.training  # noqa: F401  (registers the built-ins)
from runner import runtime
from runner.aliases import Array, JsonObject, Note, Tensor
from runner.config.document import Document
from runner.config.schema import Config
from runner.config.sections import check_model
from runner.data.prepare import PreparedData, precision_of
from runner.data.preprocessor import Arrays, Preprocessor, ServingInputs, Tensors, load_preprocessor
from runner.data.spec import UNNAMED, DataSpec, Target, unnamed
from runner.data.splits import ArraySplit, Batch, StreamSplit
from runner.errors import UsageError
from runner.inference.refitting import class_weights_of, read_own_data
from runner.models.context import BuildContext
from runner.plugins.loading import load_plugins
from runner.plugins.snapshot import Snapshot
from runner.postprocessing.fitted import Postprocessing, PostprocessingSettings
from runner.postprocessing.held_out import HeldOut, Validation, read_validation
from runner.postprocessing.threshold import Threshold, is_above, shift_to
from runner.results.summary import checkpoint_step
from runner.rundir.checkpoints import FOR_PREDICTION
from runner.rundir.folder import RunFolder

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


class Trained:
    """A run's model at one checkpoint, with its preprocessor.

    TensorFlow is loaded only when the model is first needed, so bad input is reported at once.
    """

    def __init__(self, folder: RunFolder, choice: str | int, with_optimizer: bool = False) -> None:
        self.folder, self.choice = folder, choice
        self.record = folder.read_record()
        groups = None if with_optimizer else FOR_PREDICTION
        self.checkpoint = folder.checkpoints.load(checkpoint_step(folder, choice), groups)
        self.spec = DataSpec.from_json(self.record.data_spec)
        self.training = self.record.config["training"]
        self.members: Sequence[Trained] = [self]  # the models whose mean this is
        self._code_is_loaded = False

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

    @cached_property
    def preprocessor(self) -> Preprocessor[object]:
        """What turns raw examples into the model's inputs."""
        if self.spec.preprocessor and self.record.config["plugins"]:  # it may be one of theirs
            self._load_code()
        return load_preprocessor(self.spec)

    def transform(self, x: object) -> Arrays:
        """Return the model's inputs for raw examples, as the preprocessor reads them."""
        return self.preprocessor.transform(x)

    def inputs_of(self, number: int, inputs: Mapping[str, Values]) -> dict[str, Values]:
        """Return those of the model's inputs that belong to one of the `members`, counted from 1."""
        return dict(inputs)

    def exported_inputs(self) -> tuple[Tensors, Tensors] | None:
        """Return `keras.Input`s for raw values and the model's inputs made from them, or None if it takes them raw."""
        return self.preprocessor.export(self.spec)

    def serving_inputs(self) -> ServingInputs:
        """Return the front of a SavedModel."""
        return self.preprocessor.serving_inputs(self.spec)

    @cached_property
    def model_spec(self) -> DataSpec:
        """`spec`, with the inputs that `transform` gives and `model` takes."""
        return self.spec

    def describe_checkpoint(self) -> str:
        """Return which weights these are, in a few words."""
        return f"step {self.checkpoint.step:,}"

    def load_model(self) -> keras.Model:
        """Return the model for a user's own code."""
        return self.model

    def in_float32(self) -> Trained:
        """Return the same weights in a model that computes with 32 bits, if this one does with 16."""
        if "16" not in self.training["dtype_policy"]:
            return self
        twin = type(self)(self.folder, self.choice)
        for each in {twin, *twin.members}:
            each.training = each.training | {"dtype_policy": "float32"}
        twin.postprocessing = self.postprocessing
        return twin

    def score(self, config: Config, split: ArraySplit | StreamSplit, note: Note) -> dict[str, float]:
        """Return the metrics on a split, by the very code that scores a validation."""
        model = self.model
        from runner.engine.evaluator import score_model

        with self._session():
            return score_model(model, self.checkpoint, config, self.spec, split, note, self.postprocessing)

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

        document = self.document(only_model=True)
        with document.placing_errors(), self._session():
            policy, batch_size = self.training["dtype_policy"], self.training["batch_size"]
            context = BuildContext(self.folder.model_files())
            model = build_model(
                check_model(document), self.spec, policy, batch_size, context, self.training["recurrent_masks"]
            )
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

    def calibrated(self, outputs: Tensors) -> Tensors:
        """Return the model's outputs calibrated, in the same form. They may be symbolic."""
        import keras

        from runner.engine.objective.objective import output_for

        if not self.postprocessing.calibrations:
            return outputs
        floats, gives_logits = precision_of(self.training["dtype_policy"]), self.spec.output == "logits"
        found = {name: output_for(name, outputs, self.model) for name in self.spec.targets}
        for name, calibration in self.postprocessing.calibrations.items():
            found[name] = calibration.of_output(
                keras.ops.cast(found[name], floats), self.spec.targets[name], gives_logits
            )
        return unnamed(found)

    def keeps_outputs(self, outputs: Tensors) -> bool:
        """Whether these are several outputs of a custom task or a script's model, which belong to no target."""
        is_nested = isinstance(outputs, Mapping | list | tuple)
        return is_nested and (self.spec.task == "custom" or self.folder.script_file.is_file())

    def decide(self, outputs: Tensors) -> dict[str, Prediction[Tensor]]:
        """Return the predictions by target, or else each output as it is."""
        import tensorflow as tf

        from runner.engine.objective.objective import output_for

        if self.keeps_outputs(outputs):
            found = outputs if isinstance(outputs, dict) else dict(enumerate(tf.nest.flatten(outputs)))
            return {str(name): Prediction(each) for name, each in found.items()}
        floats, gives_logits = precision_of(self.training["dtype_policy"]), self.spec.output == "logits"
        outputs, thresholds = self.calibrated(outputs), self.postprocessing.thresholds
        return {
            name: decide_one(
                target, tf.cast(output_for(name, outputs, self.model), floats), gives_logits, thresholds.get(name, 0.5)
            )
            for name, target in self.spec.targets.items()
        }

    def predict(self, split: ArraySplit | StreamSplit) -> Iterator[tuple[Batch, dict[str, Prediction[Array]]]]:
        """Yield each batch, in order, with its predictions as arrays."""
        forward = self._forward
        for batch, rows in self._forward_pass.batches(split):
            results = forward(batch["x"])
            yield batch, {name: Prediction(**_first_rows(parts, rows)) for name, parts in results.items()}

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

    @cached_property
    def postprocessing(self) -> Postprocessing:
        """The calibrations and thresholds: those that the run stored for this checkpoint, or else fitted now."""
        if self._stored:
            return Postprocessing.from_json(self._stored)
        settings = PostprocessingSettings.of(self.training, "validation" in self.record.rows)
        weighs = settings.calibrate or settings.undoes_weights
        held_out = self.validation.held_out if settings.needs_rows else {}
        with self._outside_any_trace():
            return settings.fit(self.spec, held_out, class_weights_of(self) if weighs else {})

    @cached_property
    def held_out(self) -> dict[str, HeldOut]:
        """The calibrated predictions for the validation rows, by target."""
        return self.postprocessing.calibrated(self.validation.held_out)

    @cached_property
    def data(self) -> PreparedData:
        """The run's own splits. A caller that has read them already may set this."""
        self._load_code()
        return read_own_data(self)

    @property
    def _stored(self) -> JsonObject | None:
        stored = self.record.postprocessing
        return stored if stored and stored["step"] == self.checkpoint.step else None

    @cached_property
    def validation(self) -> Validation:
        """The model's own outputs for the validation rows: those that the run stored, or else computed now."""
        if self._stored and self._stored["rows"] and (stored := read_validation(self.folder)):
            return stored
        with self._outside_any_trace():
            held_out = self._forward_pass.held_out(self.data.splits["validation"])
            from runner.engine.weights import load_for_use

            load_for_use(self.model, self.checkpoint)  # again, for the seeds and recurrent states
        return Validation(held_out, {})

    @contextmanager
    def _outside_any_trace(self) -> Iterator[None]:
        """Run the block at once, also if it is first needed while `decide` is traced."""
        self._load_code()
        import tensorflow as tf

        with tf.init_scope(), self._session():
            yield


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


def class_names(target: Target) -> list[str]:
    """Return a target's labels as text, in the order of the model's outputs."""
    return [str(label) for label in target.classes or range(target.outputs)]


def titled(target: str, title: str) -> str:
    """Return a result's title, which begins with its target's name if that has one."""
    return title if target == UNNAMED else f"{target}_{title}"
