"""What each format defines."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import keras
import numpy as np
import tensorflow as tf

from runner.aliases import Array
from runner.data.preprocessor import ServingInputs, Tensors
from runner.data.spec import named
from runner.errors import RunnerError
from runner.inference.export.servable import Results, Servable

Runtime = Callable[[dict[str, Array]], Results]  # a loaded file, from inputs to outputs by their names

_LINE_WIDTH = 100


class ExportError(RunnerError):
    """A file can't be written, doesn't load, or doesn't agree with the run."""


@dataclass(frozen=True)
class Inputs:
    """A file's inputs, by its own names for them."""

    specs: dict[str, tf.TensorSpec]
    examples: dict[str, Array] | None

    def as_code(self, constant: Callable[[object, str, tuple[int, ...]], str]) -> str:
        """Return the statement `inputs = {...}` with one row. `constant` writes a tensor of a value, type and shape."""
        items = []
        for name, spec in self.specs.items():
            example = self.examples[name] if self.examples else np.array([""] if spec.dtype == tf.string else [0])
            sizes = example.shape[1:] if self.examples else [size or 1 for size in spec.shape[1:]]
            value = _plain(example.flat[0]) if example.size else 0
            items.append(f"{name!r}: {constant(value, spec.dtype.name, (spec.shape[0] or 1, *sizes))},")
        line = f"inputs = {{{' '.join(items)[:-1]}}}"
        return line if len(line) <= _LINE_WIDTH else "\n".join(["inputs = {", *(f"    {each}" for each in items), "}"])


class Format(ABC):
    """One kind of file."""

    name: ClassVar[str]
    suffix: ClassVar[str]
    runtime: ClassVar[str]
    is_served: ClassVar[bool] = False  # whether it may use all of TensorFlow's operations on its inputs
    needs_float32: ClassVar[bool] = False  # whether its runtime lacks kernels for 16 bits

    def __init__(self) -> None:
        self._serving_inputs: dict[Servable, ServingInputs] = {}

    def require_suitable(self, servable: Servable) -> None:  # noqa: B027
        """Refuse a kind of data that the format can't take."""

    @abstractmethod
    def write(self, servable: Servable, path: Path) -> None:
        """Write the file."""

    @abstractmethod
    def load(self, servable: Servable, path: Path) -> Runtime:
        """Load the file as its users will."""

    @abstractmethod
    def usage(self, servable: Servable, inputs: Inputs, path: Path) -> str:
        """Return lines of Python that load the file and print its outputs for one row."""

    def way_out(self, culprit: keras.Layer | None) -> str:
        """Return what to do about an `ExportError`."""
        return "A SavedModel takes any operation: give a folder's name in place of the file's."

    def input_name(self, servable: Servable, name: str) -> str:
        """Return what the file calls one of the `serving_inputs`."""
        return name or "x"

    def serving_inputs(self, servable: Servable) -> ServingInputs:
        """Return the inputs for this format. They are made once, since that builds layers and their tables."""
        if servable not in self._serving_inputs:
            self._serving_inputs[servable] = servable.serving_inputs(self.is_served)
        return self._serving_inputs[servable]

    def inputs(self, servable: Servable) -> Inputs:
        """Return the file's inputs, with the examples where those fit them."""
        serving = self.serving_inputs(servable)
        specs, examples = named(serving.signature), servable.examples and serving.from_plain(servable.examples)
        names = {name: self.input_name(servable, name) for name in specs}
        fitted = None
        if examples and examples.keys() == specs.keys():
            typed = {name: _typed(examples[name], spec) for name, spec in specs.items()}
            fitted = {names[name]: each for name, each in typed.items() if each is not None}
        return Inputs(
            {names[name]: spec for name, spec in specs.items()}, fitted if len(fitted or ()) == len(specs) else None
        )

    def function(self, servable: Servable) -> Callable[[Tensors], Results]:
        """Return all that the file computes, for tensors like its `serving_inputs`."""
        serving = self.serving_inputs(servable)
        return lambda raw: servable.results(serving.encode(raw))

    def archive(self, servable: Servable) -> keras.export.ExportArchive:
        """Return a SavedModel in the making, with all the weights and tables that `function` uses."""
        archive = keras.export.ExportArchive()
        for layer in filter(None, [servable.model, *keras.tree.flatten(self.serving_inputs(servable).layers)]):
            archive.track(layer)
        return archive


def numpy_constant(value: object, dtype: str, shape: tuple[int, ...]) -> str:
    """Return the code for an array that is filled with a value."""
    typed = "object" if dtype == "string" else repr(dtype)
    return f"np.array([{value!r}], {typed})" if shape == (1,) else f"np.full({shape}, {value!r}, {typed})"


def tensorflow_constant(value: object, dtype: str, shape: tuple[int, ...]) -> str:
    """Return the code for a tensor that is filled with a value."""
    return f"tf.constant([{value!r}], {dtype!r})" if shape == (1,) else f"tf.constant({value!r}, {dtype!r}, {shape})"


def _plain(value: object) -> object:
    if isinstance(value, np.floating):
        return float(f"{value:.10g}" if abs(value) > 1e4 else f"{value:.4g}") if np.isfinite(value) else 0.0
    return value if isinstance(value, str) else np.array(value).item()


def _typed(values: Array, spec: tf.TensorSpec) -> Array | None:
    values = np.asarray(values)
    fits = (values.dtype.kind in "OSUT") == (spec.dtype == tf.string) and spec.shape[1:].is_compatible_with(
        values.shape[1:]
    )
    return values.astype(spec.dtype.as_numpy_dtype) if fits else None
