"""The preprocessor of data that the model takes as it is."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from runner.aliases import Array, Indices
from runner.data.preprocessor import Arrays, NewData, Preprocessor, ReadRequest
from runner.data.raw import Column
from runner.data.sources.arrays import read_arrays, read_npy
from runner.data.spec import UNNAMED, DataSpec, Input, named, unnamed
from runner.errors import DataError, first_lines


@dataclass(frozen=True)
class ArrayPreprocessor(Preprocessor[Arrays]):
    """Passes arrays on unchanged, and reads new ones from .npy and .npz files."""

    name = "arrays"

    def transform(self, x: Arrays) -> Arrays:
        return x

    def read(self, request: ReadRequest) -> NewData[Arrays]:
        if not holds_arrays(request.path):
            raise DataError(f"This run takes .npy or .npz files, which {request.path} is not.")
        return read_new_arrays(request)

    def read_rows(self, rows: object, request: ReadRequest) -> NewData[Arrays]:
        return given_arrays(rows, request)

    def input_columns(self, x: Arrays) -> Mapping[str, Column] | None:
        """Return each named input, or each column of a matrix. Pictures and sequences have no columns."""
        if isinstance(x, Mapping):
            return {name: Column.of(values) for name, values in x.items()}
        return {f"x[{index}]": Column.of(values) for index, values in enumerate(x.T)} if x.ndim == 2 else None

    def permute(self, x: Arrays, column: str, order: Indices) -> Arrays:
        if isinstance(x, Mapping):
            return {**x, column: x[column][order]}
        permuted, index = x.copy(), int(column.strip("x[]"))
        permuted[:, index] = x[order, index]
        return permuted

    def export(self, spec: DataSpec) -> None:
        return None


def holds_arrays(path: Path) -> bool:
    """Whether the path is an .npy or .npz file, or a folder of .npy files."""
    return path.suffix.lower() in (".npy", ".npz") or (path.is_dir() and any(path.glob("*.npy")))


def read_new_arrays(request: ReadRequest) -> NewData[Arrays]:
    """Read an array for each of the model's inputs and, if asked, for each of its targets."""
    path = request.path
    return _picked({"x": read_npy(path)} if path.suffix.lower() == ".npy" else read_arrays(path)[0], request)


def given_arrays(rows: object, request: ReadRequest) -> NewData[Arrays]:
    """Take an array or a frame, or a dict of arrays. With targets, it is `(x, y)` or a dict that has them too."""
    is_pair = request.with_targets and isinstance(rows, tuple) and len(rows) == 2
    found: dict[str, Array] = {}
    for part, given in zip("xy", rows if isinstance(rows, tuple) and is_pair else [rows], strict=False):
        wanted = request.spec.inputs if part == "x" else request.spec.targets
        for name, values in _by_name(given, wanted).items():
            found[str(name).lower() or part] = _as_array(values, request.path)
    return _picked(found, request)


def _by_name(given: object, wanted: Mapping[str, object]) -> Mapping[str, object]:
    if UNNAMED in wanted or isinstance(given, Mapping):
        return given if isinstance(given, Mapping) else {UNNAMED: given}
    if hasattr(given, "columns"):
        return {name: given[name] for name in given.columns}  # type: ignore[index]
    if isinstance(given, list) and given and all(isinstance(row, Mapping) for row in given):
        return {name: [row.get(name) for row in given] for name in given[0]}
    return named(tuple(given) if isinstance(given, list) else given)


def _as_array(values: object, subject: Path) -> Array:
    try:
        array = np.asarray(values)
        is_text = array.dtype == object and all(isinstance(each, str) for each in array.flat)
        return array.astype(str if is_text else float) if array.dtype == object else array
    except (TypeError, ValueError) as error:
        raise DataError(f"{subject} is no array of numbers or of text: {first_lines(error)}.") from error


def _picked(found: dict[str, Array], request: ReadRequest) -> NewData[Arrays]:
    path, spec = request.path, request.spec
    if len(found) == 1 and not request.with_targets:
        found = {"x": next(iter(found.values()))} | found

    def pick(name: str, part: str) -> Array:
        spellings = [name.lower()] if name != UNNAMED else [part, f"{part}_test"]
        if match := next((each for each in spellings if each in found), None):
            array: Array = found[match]
            return array
        raise DataError(f"{path} has no array {' or '.join(spellings)}. It holds: {', '.join(found)}.")

    x = {name: _fitted(pick(name, "x"), each, spec, path) for name, each in spec.inputs.items()}
    y = {name: pick(name, "y") for name, each in spec.targets.items() if request.with_targets and each.outputs}
    return NewData(unnamed(x), unnamed(y) if y else None)


def _fitted(x: Array, expected: Input, spec: DataSpec, path: Path) -> Array:
    """Return `x` in the model's shape. A grey image may lack its channel axis, and one example its row axis."""
    shape = expected.shape
    for candidate in (x, x[..., None], x[None], x[None, ..., None]):
        if candidate.ndim == len(shape) + 1 and all(
            a in (None, b) for a, b in zip(shape, candidate.shape[1:], strict=True)
        ):
            break
    else:
        raise DataError(f"{path} has rows of the shape {x.shape[1:]}, but the model takes {shape}.")
    if (expected.dtype == "string") != (x.dtype.kind in "US"):
        raise DataError(f"{path} holds {x.dtype}, but the model takes {expected.dtype}.")
    if spec.scale not in (None, 1) and x.dtype.kind == "f" and len(x) and 0 < x.max() <= 1:
        raise DataError(
            f"{path} seems to hold pixels from 0 to 1. Give them from 0 to 255: the run scales them itself."
        )
    is_cast = spec.scale is None and expected.dtype != "string" and x.dtype != expected.dtype and x.dtype.kind != "f"
    return (
        candidate.astype(expected.dtype) if is_cast and np.can_cast(x.dtype, expected.dtype, "same_kind") else candidate
    )
