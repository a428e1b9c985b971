"""What a data source returns, and what a model is told about it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import pydantic

from runner.aliases import JsonObject, Tensor
from runner.config.schema import Named, Output, Task

if TYPE_CHECKING:
    from runner.data.preprocessor import Preprocessor

# (x, y) or (x, y, weights), or a function from the epoch's seed to a tf.data.Dataset of such tuples.
Split = tuple[Any, ...] | Callable[[int], Any]
Classes = int | Sequence[Any]

UNNAMED = ""  # the name of an input or a target that stands alone, outside a dict


@dataclass
class Data:
    """What a function under `register_data` returns.

    `classes` gives the number of classes, or their labels; whole-number targets then index them.
    `info` is JSON data that reaches the model and is stored in the run. `files` are the files that were read, so
    that a resume can name one that changed. `scale` multiplies the inputs and `augment` lists Keras random layers;
    both are applied inside the compiled step, so images can stay in bytes. `scale_targets` has a regression
    learn standardised targets, while metrics and predictions stay in their own units. `notes` are shown to the user.
    With a `preprocessor`, each split's `x` is raw, and the preprocessor makes the model's inputs from it.
    """

    train: Split
    validation: Split | None = None
    test: Split | None = None
    task: Task | Mapping[str, Task] | None = None
    classes: Classes | Mapping[str, Classes] | None = None
    batched: bool = False
    info: Mapping[str, Any] = field(default_factory=dict)
    files: Sequence[Path] = ()
    scale: float | None = None
    augment: Sequence[Named] = ()
    scale_targets: bool = False
    notes: Sequence[str] = ()
    preprocessing: Mapping[str, Any] = field(default_factory=dict)  # JSON data that is stored as it is
    preprocessor: Preprocessor[Any] | None = None


@dataclass(frozen=True)
class Input:
    shape: tuple[int | None, ...]  # without the batch axis
    dtype: str
    sample_shape: tuple[int, ...]  # of one real example, to build a subclassed model without the data
    sparse: bool = False


@dataclass(frozen=True)
class Target:
    task: Task
    shape: tuple[int | None, ...]  # without the batch axis
    outputs: int
    classes: tuple[Any, ...] | None = None  # with two, the second is the positive one
    # The best constant prediction for the training split: the commonest class's index, or each value's mean.
    baseline: Annotated[tuple[int | float, ...] | None, pydantic.Field(alias="usual")] = None
    # Set if the model learns (value - mean) / std.
    std: Annotated[tuple[float, ...] | None, pydantic.Field(alias="spread")] = None

    @property
    def mean(self) -> list[float]:
        """Each value's mean in the training split of a regression."""
        return list(self.baseline or ())

    @property
    def usual(self) -> tuple[float, ...] | None:
        """`baseline`, under the name that it is stored by."""
        return self.baseline

    @property
    def spread(self) -> tuple[float, ...] | None:
        """`std`, under the name that it is stored by."""
        return self.std

    def in_units(self, values: Any) -> Any:
        """Undo the scaling, on an array or a tensor."""
        return values if self.std is None else values * list(self.std) + self.mean

    def standardised(self, values: Any) -> Any:
        return values if self.std is None else (values - self.mean) / list(self.std)

    @property
    def is_binary(self) -> bool:
        return self.task == "classification" and self.outputs == 1

    @property
    def is_multiclass(self) -> bool:
        return self.task == "classification" and self.outputs > 1

    @property
    def activation(self) -> str | None:
        """What turns this target's logits into probabilities."""
        if self.task in ("classification", "multilabel"):
            return "softmax" if self.is_multiclass else "sigmoid"
        return None

    def describe(self) -> str:
        if self.is_binary and self.classes:
            return f"classification, 2 classes (positive: {self.classes[1]})"
        noun = {"classification": "classes", "multilabel": "labels", "regression": "values"}.get(self.task)
        return f"{self.task}, {self.outputs} {noun}" if noun and self.outputs > 1 else self.task


@dataclass(frozen=True)
class DataSpec:
    """The data as a model needs to know it. With dict inputs or targets, the properties are dicts too."""

    inputs: dict[str, Input]
    targets: dict[str, Target]
    info: dict[str, Any] = field(default_factory=dict)
    output: Output = "logits"  # what a classifier is to give
    scale: float | None = None
    preprocessing: dict[str, Any] = field(default_factory=dict)  # the preprocessor's fields, under its name
    preprocessor: str | None = None

    @property
    def input_shape(self) -> Any:
        """Without the batch axis."""
        return unnamed({name: each.shape for name, each in self.inputs.items()})

    @property
    def input_dtype(self) -> Any:
        return unnamed({name: each.dtype for name, each in self.inputs.items()})

    @property
    def outputs(self) -> Any:
        """The width of the output layer: one for two classes, else one for each class, label or value."""
        return unnamed({name: each.outputs for name, each in self.targets.items()})

    @property
    def task(self) -> Any:
        return unnamed({name: each.task for name, each in self.targets.items()})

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

    def keras_inputs(self) -> Tensor | dict[str, Tensor]:
        """Return a `keras.Input` for each of the model's inputs."""
        import keras

        inputs = {
            name: keras.Input(each.shape, dtype=each.dtype, name=name or None) for name, each in self.inputs.items()
        }
        return unnamed(inputs)

    def to_json(self) -> JsonObject:
        """Return the spec as it is stored in run.json."""
        stored: JsonObject = pydantic.TypeAdapter(DataSpec).dump_python(self, by_alias=True)
        return stored

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> DataSpec:
        """Rebuild the spec from what `to_json` gave."""
        return pydantic.TypeAdapter(cls).validate_python(saved)


def named(value: Any) -> dict[str, Any]:
    """One thing or a dict of them, as a dict."""
    return dict(value) if isinstance(value, Mapping) else {UNNAMED: value}


def unnamed(values: dict[str, Any]) -> Any:
    return values.get(UNNAMED, values)


def for_target(setting: Any, name: str) -> Any:
    """A setting that is given once for all targets, or in a mapping by target."""
    return setting.get(name) if isinstance(setting, Mapping) else setting
