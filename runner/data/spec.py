"""What a data source returns, and what a model is told about it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from runner.aliases import Array, JsonObject, Note, Tensor
from runner.config.schema import Named, Output, Task
from runner.validation import adapter

if TYPE_CHECKING:
    from runner.data.preprocessor import Preprocessor
    from runner.data.raw import RowOrigin

# (x, y) or (x, y, weights), or a function from the epoch's seed to a tf.data.Dataset of such tuples.
Split = tuple[object, ...] | Callable[[int], object]
Classes = int | Sequence[object]

UNNAMED = ""  # the name of an input or a target that stands alone, outside a dict
FEATURES = "features"  # the input that holds a table's other columns, beside those of text
_NO_COUNT = 1e-12  # stands for 0, which has no logarithm
_POSITION = "item__"  # with a number, the name of one in a tuple


@dataclass(frozen=True)
class RowLabels:
    """What the user calls each row of the training split, for messages."""

    unit: str = "rows (counted from 0)"
    labels: Sequence[object] | Array | None = None  # None: their positions

    def of(self, rows: Sequence[int]) -> list[int | str]:
        """Return the labels of the rows at these positions, in the data's order."""
        labels = sorted(rows) if self.labels is None else (self.labels[row] for row in sorted(rows))
        return [int(label) if isinstance(label, Integral) else str(label) for label in labels]


@dataclass
class Data:
    """What a function under `register_data` returns.

    Attributes:
        train: The training split. `validation` and `test` are cut from it unless they are given.
        task: For all targets, or by target. By default it is inferred.
        classes: The number of classes, or their labels. Whole-number targets then index them.
        batched: The tf.data splits give batches, and not single examples.
        info: JSON data that reaches the model and is stored in the run.
        files: The files that were read, so that a resume can name one that changed.
        scale: Multiplies the inputs inside the compiled step, so that images can stay in bytes.
        augment: Keras random layers, which run inside the training step.
        scale_targets: A regression learns standardised targets. Metrics and predictions keep their own units.
        notes: Lines to show the user.
        preprocessing: JSON data that is stored in the run as it is.
        preprocessor: Makes the model's inputs from each split's `x`, which is then raw.
        warnings: Lines about what looks wrong, which are shown under --quiet too.
        is_fitted: The preprocessor is the one that the run stored, and is not fitted again.
        row_labels: Where the rows of `train` stand in the user's files.
        origins: Where each given split's rows come from, for a report. Needed only under `LoadContext.keeps_raw`.
        raw: Each split's `x` before the preprocessor. It is filled in under `LoadContext.keeps_raw`.
        standardised: The target by which the source itself has standardised `y`, as when its examples overlap.
        class_rows: How many rows each class has in all, if a fold's splits leave some out.
        may_overlap: The given splits may share rows, which are then left out of `train`.
        preview: An example as the model gets it, for --dry-run to show.
    """

    train: Split
    validation: Split | None = None
    test: Split | None = None
    task: Task | Mapping[str, Task] | None = None
    classes: Classes | Mapping[str, Classes] | None = None
    batched: bool = False
    info: Mapping[str, object] = field(default_factory=dict)
    files: Sequence[Path] = ()
    scale: float | None = None
    augment: Sequence[Named] = ()
    scale_targets: bool = False
    notes: Sequence[str] = ()
    preprocessing: Mapping[str, object] = field(default_factory=dict)
    preprocessor: Preprocessor[Any] | None = None
    warnings: Sequence[str] = ()
    is_fitted: bool = False
    row_labels: RowLabels | None = None
    origins: Mapping[str, RowOrigin] = field(default_factory=dict)
    raw: Mapping[str, object] = field(default_factory=dict)
    standardised: Target | None = None
    class_rows: Sequence[int] | None = None
    may_overlap: bool = False
    preview: str = ""


def no_progress(text: str) -> None:
    """Show nothing of how far a read has come."""


@dataclass(frozen=True)
class LoadContext:
    """What a source is told beyond its settings, if it has a parameter of this type."""

    stored: JsonObject | None = None  # `DataSpec.preprocessing`, of the run or the sweep that is being continued
    refit: bool = False  # a sweep's new trial: it keeps the stored way of reading, and fits to its own rows
    progress: Note = no_progress  # shows how far a long read has come
    keeps_raw: bool = False  # the data is loaded for `evaluate`, which needs the examples as the user knows them
    is_init: bool = False  # `runner init` is asking, and will choose a model for whatever the source finds
    image_side: int | None = None  # that of the images which the model works best on, if it says so
    counts_terms: bool = False  # whether the model reads a text by a vocabulary that the source is to make
    reads_chat: bool = False  # whether it is a language model, whose tokenizer the source is to use
    model: Mapping[str, Any] = field(default_factory=dict)  # its settings
    model_files: Mapping[str, bytes] = field(default_factory=dict)  # those that the run has kept for it
    refits: bool = False  # whether the model has a twin that learns from a series' held-out periods too


@dataclass(frozen=True)
class Input:
    """One of a model's inputs."""

    shape: tuple[int | None, ...]  # without the batch axis
    dtype: str
    sample_shape: tuple[int, ...]  # of one real example, to build a subclassed model without the data
    sparse: bool = False
    sample_rows: int | None = None  # of a real batch, if the source makes its batches itself


@dataclass(frozen=True)
class Target:
    """What a model is to predict, and in what form."""

    task: Task
    shape: tuple[int | None, ...]  # without the batch axis
    outputs: int
    classes: tuple[Any, ...] | None = None  # with two, the second is the positive one
    # The best constant prediction for the training split: the commonest class's index, or each value's mean.
    baseline: tuple[int | float, ...] | None = None
    # Set if the model learns (value - mean) / std.
    std: tuple[float, ...] | None = None
    # Set if it learns (log(value) - log_mean) / std instead, where `std` is that of the logarithms.
    log_mean: tuple[float, ...] | None = None
    # Set if this stands in place of the mean, beside which small values would be lost to rounding.
    centre: tuple[float, ...] | None = None
    is_count: bool = False  # a regression whose model gives the logarithm of the expected count

    @property
    def mean(self) -> list[float]:
        """Each value's mean in the training split of a regression."""
        return list(self.baseline or ())

    @property
    def _subtracted(self) -> Sequence[float]:
        return self.log_mean or self.centre or self.mean

    def in_units(self, values: Tensor) -> Tensor:
        """Turn standardised values, as an array or a tensor, back into the target's units."""
        if self.std is None:
            return values
        values = values * constant_like(values, self.std) + constant_like(values, self._subtracted)
        return elementwise("exp", values) if self.log_mean else values

    def array_in_units(self, values: Array) -> Array:
        """Do the same for an array in any shape, such as one whose rows are flattened."""
        return np.asarray(self.in_units(values.reshape(-1, self.outputs))).reshape(values.shape) if self.std else values

    def standardised(self, values: Tensor) -> Tensor:
        """Turn values in the target's units, as an array or a tensor, into those that the model learns."""
        if self.std is None:
            return values
        if self.is_count and isinstance(values, np.ndarray):
            values = np.maximum(values, _NO_COUNT)
        values = elementwise("log", values) if self.log_mean else values
        return (values - constant_like(values, self._subtracted)) / constant_like(values, self.std)

    @property
    def is_binary(self) -> bool:
        """Whether there are two classes, which share one output."""
        return self.task == "classification" and self.outputs == 1

    @property
    def is_multiclass(self) -> bool:
        """Whether there are more than two classes."""
        return self.task == "classification" and self.outputs > 1

    @property
    def names(self) -> list[str]:
        """The labels as text, in the order of the model's outputs."""
        return [str(label) for label in self.classes or range(self.outputs)]

    @property
    def activation(self) -> str | None:
        """What turns this target's logits into probabilities."""
        if self.task in ("classification", "multilabel"):
            return "softmax" if self.is_multiclass else "sigmoid"
        return None

    def describe(self) -> str:
        """Return the task and its size in a few words."""
        if self.is_binary and self.classes:
            return f"classification, 2 classes (positive: {self.classes[1]})"
        noun = {"classification": "classes", "multilabel": "labels", "regression": "values"}.get(self.task)
        return f"{self.setting}, {self.outputs} {noun}" if noun and self.outputs > 1 else self.setting

    @property
    def setting(self) -> Task:
        """The task as `data.task` names it."""
        return "count" if self.is_count else self.task


@dataclass(frozen=True)
class DataSpec:
    """The data as a model needs to know it. With dict inputs or targets, the properties are dicts too."""

    inputs: dict[str, Input]
    targets: dict[str, Target]
    info: JsonObject = field(default_factory=dict)
    output: Output = "logits"  # what a classifier is to give
    scale: float | None = None
    preprocessing: JsonObject = field(default_factory=dict)  # the preprocessor's fields, under its name
    preprocessor: str | None = None

    @property
    def input_shape(self) -> Any:
        """The shape of one example, without the batch axis."""
        return unnamed({name: each.shape for name, each in self.inputs.items()})

    @property
    def input_dtype(self) -> Any:
        """The name of the inputs' type, such as float32."""
        return unnamed({name: each.dtype for name, each in self.inputs.items()})

    @property
    def text_inputs(self) -> list[str]:
        """The names of the inputs that are a raw text for each example."""
        return [name for name, each in self.inputs.items() if each.dtype == "string" and not each.shape]

    @property
    def gives_logits(self) -> bool:
        """Whether a classifier's outputs are logits, and not probabilities."""
        return self.output == "logits"

    @property
    def outputs(self) -> Any:
        """The width of the output layer: one for two classes, else one for each class, label or value."""
        return unnamed({name: each.outputs for name, each in self.targets.items()})

    @property
    def task(self) -> Any:
        """One of classification, multilabel, regression, count and custom."""
        return unnamed({name: each.setting for name, each in self.targets.items()})

    @property
    def classes(self) -> Any:
        """The labels, in the order of the model's outputs."""
        return unnamed({name: each.classes and list(each.classes) for name, each in self.targets.items()})

    def scale_inputs(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        """Multiply a batch by the source's `scale`. It happens in the graph, so that pictures can be kept as bytes."""
        import keras

        if self.scale is None:
            return inputs
        return {name: keras.ops.cast(x, "float32") * self.scale for name, x in inputs.items()}

    def keras_inputs(self, rows: int | None = None) -> Tensor | dict[str, Tensor]:
        """Return a `keras.Input` for each of the model's inputs, for batches of any size or of `rows`."""
        import keras

        inputs = {
            name: keras.Input(each.shape, rows, each.dtype, name=name or None) for name, each in self.inputs.items()
        }
        return unnamed(inputs)

    def to_json(self) -> JsonObject:
        """Return the spec as it is stored in run.json."""
        stored: JsonObject = adapter(DataSpec).dump_python(self)
        return stored

    @classmethod
    def from_json(cls, saved: Mapping[str, object]) -> DataSpec:
        """Rebuild the spec from what `to_json` gave."""
        return adapter(cls).validate_python(saved)


def named(value: object) -> dict[str, Any]:
    """Return one thing, a tuple of them or a dict of them as a dict."""
    if isinstance(value, tuple):
        return {f"{_POSITION}{index}": each for index, each in enumerate(value)}
    return dict(value) if isinstance(value, Mapping) else {UNNAMED: value}


def unnamed(values: Mapping[str, object]) -> Any:
    """Undo `named`: return the one unnamed thing, the tuple, or else the dict."""
    if f"{_POSITION}0" in values:
        return tuple(values[f"{_POSITION}{index}"] for index in range(len(values)))
    return values.get(UNNAMED, values)


def for_target(setting: object, name: str) -> Any:
    """Return a target's value of a setting that is given once for all, or in a mapping by target."""
    return setting.get(name) if isinstance(setting, Mapping) else setting


def dtype_of(values: Tensor) -> str:
    """Return the name of the values' type."""
    return str(getattr(values.dtype, "name", values.dtype))


def constant_like(values: Tensor, numbers: Sequence[float]) -> Array:
    """Return numbers to compute with `values`: in a tensor's own type, which Keras can store, or else in float64."""
    return np.array(numbers, float if isinstance(values, np.ndarray) else dtype_of(values))


def elementwise(name: Literal["exp", "log"], values: Tensor) -> Tensor:
    """Apply NumPy's function of this name to an array, in float64, or Keras's to a tensor."""
    if isinstance(values, np.ndarray):
        return getattr(np, name)(values, dtype=float)
    import keras

    return getattr(keras.ops, name)(values)
