"""The `Preprocessor`: all that training, `predict` and `export` know about a kind of data."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, is_dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Generic, Self, TypeVar, cast

import pydantic

from runner.aliases import Array, JsonObject, Note, Tensor
from runner.data.raw import Column, RowOrigin
from runner.data.spec import UNNAMED, DataSpec, named, no_progress
from runner.data.splits import Indices
from runner.errors import UsageError, dotted, first_lines
from runner.validation import adapter

if TYPE_CHECKING:
    import keras
    import tensorflow as tf

    from runner.display.plots.canvas import Drawing

Raw = TypeVar("Raw")  # examples as the source holds them, such as a data frame or a list of files
Arrays = Array | Mapping[str, Array]
Tensors = Tensor | dict[str, Tensor]
BoundsOf = Callable[[Indices], tuple[Array, Array] | None]  # the 90% intervals of some rows, if the run has any

_CLASSES: dict[str, type[Preprocessor[object]]] = {}


@dataclass(frozen=True)
class ReadRequest:
    """What `runner predict` or `runner evaluate` asks a preprocessor to read."""

    path: Path
    spec: DataSpec
    with_targets: bool  # true for `evaluate`
    keep: Sequence[str] = ()  # the columns named by --keep
    overrides: Sequence[str] = ()  # KEY=VALUE settings that say how the file is written
    progress: Note = no_progress  # shows how far a long read has come


@dataclass(frozen=True)
class NewData(Generic[Raw]):
    """Examples read for a trained model."""

    x: Raw
    y: Arrays | None = None  # labels, or values in their own units
    kept: Mapping[str, Collection[str | None]] = field(default_factory=dict)  # to show beside the predictions
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    origin: RowOrigin | None = None  # for the report of `evaluate`
    weights: Arrays | None = None  # of `y`
    rows_each: int | None = None  # if a prediction is a sequence, with a row of `kept` for each of its steps


@dataclass(frozen=True)
class ServingInputs:
    """The inputs of an exported graph, and what encodes them."""

    signature: tf.TensorSpec | dict[str, tf.TensorSpec]
    encode: Callable[[Tensors], Tensors]  # from tensors of that signature to the model's inputs
    # What `encode` calls, so that its tables and weights are saved too.
    layers: keras.Model | Sequence[keras.Model] | None = None
    from_plain: Callable[[dict[str, Array]], dict[str, Array]] = dict  # from values for `export` to values for these
    # The inputs of `export`, if `encode` takes those too, and then needs only operations that ONNX has.
    plain_signature: dict[str, tf.TensorSpec] | None = None

    @classmethod
    def of(cls, inputs: Tensors, encoded: Tensors | None = None) -> ServingInputs:
        """Return those that are these `keras.Input`s. The model gets them, or what is `encoded` from them."""
        import keras
        import tensorflow as tf

        specs = {name: tf.TensorSpec(each.shape, each.dtype, name or "x") for name, each in named(inputs).items()}
        layers = None if encoded is None else keras.Model(inputs, encoded)
        return cls(specs.get(UNNAMED, specs), (lambda raw: raw) if layers is None else layers, layers)


class Preprocessor(Generic[Raw]):
    """Turns a source's raw examples into the model's inputs, in training and ever after.

    A source passes one as `Data(preprocessor=...)`. Write a subclass as a dataclass, and give it a `name`. Its fields
    are stored in the run as JSON, and `predict`, `evaluate` and `export` rebuild it from them.
    """

    name: ClassVar[str]
    takes_options: ClassVar[bool] = False  # whether `read` honours the request's `keep` and `overrides`

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" in vars(cls):
            _CLASSES[cls.name] = cls  # type: ignore[assignment]

    def fit(self, x: Raw) -> Self:
        """Return a preprocessor that has learned from `x`, the raw inputs of the training split alone."""
        return self

    def transform(self, x: Raw) -> Arrays:
        """Return the model's inputs for the raw inputs `x`: an array with a row per example, or a dict of them."""
        raise NotImplementedError(f"{type(self).__name__} must define transform(x).")

    def with_targets(self, x: Raw, y: Array, weights: Array | None) -> tuple[Self, Arrays]:
        """Return a preprocessor that has learned from the training split's targets too, and that split's inputs.

        They may differ from those of `transform`, so that no row's input is made from its own target.
        """
        return self, self.transform(x)

    def read(self, request: ReadRequest) -> NewData[Raw]:
        """Read the file or folder that was given to `predict` or `evaluate`, without transforming it."""
        raise UsageError(f"The preprocessor {self.name!r} can't read new data: it defines no read(request).")

    def read_blocks(self, request: ReadRequest) -> Iterator[NewData[Raw]]:
        """Yield the input of `predict` in blocks of rows, so that it needn't fit into memory. By default, as one."""
        yield self.read(request)

    def read_rows(self, rows: object, request: ReadRequest) -> NewData[Raw]:
        """Read what `Run.predict` or `Run.evaluate` was given in place of a file. By default, it is raw already."""
        if not request.with_targets:
            return NewData(cast(Raw, rows))
        if not (isinstance(rows, tuple) and len(rows) == 2):
            raise UsageError("To score this run, give its inputs and targets as a tuple: run.evaluate((x, y)).")
        return NewData(*rows)

    def export(self, spec: DataSpec) -> tuple[Tensors, Tensors] | None:
        """Express `transform` in Keras: return `keras.Input`s for raw values, and the model's inputs made from them.

        None says that the model's own inputs are the raw values already.
        """
        raise UsageError(f"The preprocessor {self.name!r} can't be exported: it defines no export(spec).")

    def export_examples(self) -> tuple[Raw, Arrays] | None:
        """Return a few raw inputs, and the same as values for the inputs of `export`, to check one by the other."""
        return None

    def serving_inputs(self, spec: DataSpec) -> ServingInputs:
        """Return the inputs of a SavedModel: those of `export`, unless TensorFlow's own operations can take more."""
        return ServingInputs.of(*self.export(spec) or [spec.keras_inputs()])

    def column_names(self) -> Mapping[str, str]:
        """Return the user's own name for each input of `export`, for a format that allows any name."""
        return {}

    def input_columns(self, x: Raw) -> Mapping[str, Column] | None:
        """Return the user's own columns in `x`, by name. `evaluate` fits its baselines to them, and ranks them.

        Without them, the baselines get the model's inputs, and there is no importance.
        """
        return None

    def permute(self, x: Raw, column: str, order: Indices) -> Raw:
        """Return a copy of `x` in which one of the `input_columns` has its rows in this order."""
        raise UsageError(f"The preprocessor {self.name!r} can't rank its columns: it defines no permute().")

    def baselines(self, x: Raw) -> Mapping[str, Arrays]:
        """Return the predictions for `x` of further baselines, by name: values in their units, or probabilities."""
        return {}

    def scores(self, x: Raw, predicted: Arrays) -> Mapping[str, float]:
        """Return further metrics for `evaluate` of the model's or a baseline's predictions, given the raw inputs."""
        return {}

    def interval_plots(self, x: Raw, predicted: Array, bounds: BoundsOf) -> Mapping[str, Drawing]:
        """As `plots`, for a regression's figures that show intervals."""
        return {}

    def plots(self, x: Raw, actual: Arrays, predicted: Arrays) -> Mapping[str, Drawing]:
        """Return further figures for the page of `evaluate`, by title. The targets are classes' indices, or values."""
        return {}

    def input_layout(self) -> object:
        """Return what the model's inputs stand for, if that is known. `init_from` refuses a run where it differs."""
        return None

    def to_json(self) -> JsonObject:
        """Return the fields as JSON data, to be stored in the run."""
        if not is_dataclass(self):
            raise UsageError(f"Make {type(self).__name__} a dataclass, so that its fields can be stored in the run.")
        try:
            stored: JsonObject = adapter(type(self)).dump_python(self, mode="json", by_alias=True)
            self.from_json(stored)  # better to fail now than after training
        except (ValueError, pydantic.PydanticUserError) as error:
            raise UsageError(_explain_unstorable(self, error)) from error
        return stored

    @classmethod
    def from_json(cls, stored: JsonObject) -> Self:
        """Rebuild the preprocessor from what `to_json` gave."""
        return adapter(cls).validate_python(stored)

    @property
    def is_built_in(self) -> bool:
        """Whether it comes with this package, so that a message needn't suspect its code."""
        return type(self).__module__.startswith("runner.")

    @property
    def learns(self) -> bool:
        """Whether `fit` does anything, so that the held-out rows must be set aside before it."""
        return self.defines("fit")

    def defines(self, method: str) -> bool:
        """Whether its class has its own version of an optional method."""
        return getattr(type(self), method) is not getattr(Preprocessor, method)


def _explain_unstorable(preprocessor: object, error: Exception) -> str:
    """Name the first field whose value JSON can't hold, or else give pydantic's reason."""
    owner, fix = type(preprocessor).__name__, "Use numbers, text, and lists or dicts of them, with types to match"
    for name, value in vars(preprocessor).items():
        try:
            adapter(object).dump_python(value, mode="json")
        except ValueError:
            cause = f"which can't hold this {type(value).__name__}"
            return f"{owner}.{name} is stored in the run as JSON, {cause}. {fix}; tolist() converts NumPy's values."
    if isinstance(error, pydantic.ValidationError):
        wrong = error.errors()[0]
        return f"{owner}.{dotted(wrong['loc'])} doesn't have its declared type: {wrong['msg']}. {fix}."
    return f"The fields of {owner} can't be stored in the run as JSON: {first_lines(error).partition('. ')[0]}. {fix}."


def load_preprocessor(spec: DataSpec) -> Preprocessor[object]:
    """Rebuild the preprocessor that a run was trained with. One from a plugin needs the run's plugins loaded."""
    name = spec.preprocessor or _default_name(spec)
    if name not in _CLASSES:
        _import_built_in(name)
    return _CLASSES[name].from_json(spec.preprocessing.get(name, {}))


def _default_name(spec: DataSpec) -> str:
    """Name the preprocessor for a source that gave none."""
    is_picture = spec.scale is not None and UNNAMED in spec.inputs and len(spec.input_shape) == 3
    return "images" if is_picture else "arrays"


def _import_built_in(name: str) -> None:
    """Import the preprocessor in a built-in source's folder. That waits until now, since some need Polars."""
    module = f"runner.data.sources.{name}.preprocessor"
    try:
        importlib.import_module(module)
    except ModuleNotFoundError as error:
        if not module.startswith(error.name or "?"):
            raise
        raise UsageError(
            f"The run needs the preprocessor {name!r}. Define its class first, or train with its file under `plugins`."
        ) from None
