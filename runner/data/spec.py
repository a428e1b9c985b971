"""What a data source returns, and what a model is told about it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from runner.config.schema import Named, Output, Task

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
    preprocessing: Mapping[str, Any] = field(default_factory=dict)  # how a built-in source reads further input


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
    usual: tuple[float, ...] | None = None  # in training: the commonest class's index, or each value's mean
    spread: tuple[float, ...] | None = None  # set if the model learns (value - usual) / spread

    def in_units(self, values: Any) -> Any:
        """Undo the scaling, on an array or a tensor."""
        return values if self.spread is None else values * list(self.spread) + list(self.usual or ())

    def standardised(self, values: Any) -> Any:
        return values if self.spread is None else (values - list(self.usual or ())) / list(self.spread)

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
    preprocessing: dict[str, Any] = field(default_factory=dict)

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

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "DataSpec":
        def tuples(fields: Mapping[str, Any]) -> dict[str, Any]:
            return {key: tuple(value) if isinstance(value, list) else value for key, value in fields.items()}

        inputs = {name: Input(**tuples(each)) for name, each in saved["inputs"].items()}
        targets = {name: Target(**tuples(each)) for name, each in saved["targets"].items()}
        return cls(inputs, targets, saved["info"], saved["output"], saved["scale"], saved["preprocessing"])


def named(value: Any) -> dict[str, Any]:
    """One thing or a dict of them, as a dict."""
    return dict(value) if isinstance(value, Mapping) else {UNNAMED: value}


def unnamed(values: dict[str, Any]) -> Any:
    return values.get(UNNAMED, values)


def for_target(setting: Any, name: str) -> Any:
    """A setting that is given once for all targets, or in a mapping by target."""
    return setting.get(name) if isinstance(setting, Mapping) else setting
