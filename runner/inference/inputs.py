"""New input for a trained model, read as the run's own data was."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np

from runner.config.checking import Checker
from runner.config.compose import compose
from runner.data.array_splits import array_split
from runner.data.sources.arrays import read_arrays, read_npy
from runner.data.sources.images import files as images
from runner.data.sources.images.folder import by_class, labelled
from runner.data.sources.table.dialect import Dialect
from runner.data.spec import UNNAMED, DataSpec, Input, Target, unnamed
from runner.data.splits import ArraySplit
from runner.data.targets import encode_like
from runner.errors import DataError, UsageError, suggest
from runner.plugins.signatures import read_signature


@dataclass
class NewInput:
    split: ArraySplit
    kept: dict[str, Sequence[str | None]] = field(default_factory=dict)  # columns to show beside the predictions
    notes: list[str] = field(default_factory=list)


def read_input(
    path: Path, spec: DataSpec, *, with_targets: bool, keep: Sequence[str] = (), overrides: Sequence[str] = ()
) -> NewInput:
    if not path.exists():
        raise DataError(f"There is no {path}.")
    if "table" in spec.preprocessing:
        return _from_table(path, spec, with_targets, keep, _dialect(overrides))
    if keep or overrides:
        raise UsageError(f"{'--keep' if keep else overrides[0]} is for tables, and this run was not trained on one.")
    if path.suffix.lower() in (".npy", ".npz") or (path.is_dir() and any(path.glob("*.npy"))):
        return NewInput(_from_arrays(path, spec, with_targets))
    if path.is_dir() or path.suffix.lower() in images.SUFFIXES:
        return _from_images(path, spec, with_targets)
    raise DataError(f"This run takes .npy or .npz files{', or images' if spec.scale else ''}, which {path} is not.")


def _dialect(overrides: Sequence[str]) -> Dialect:
    document = compose({}, overrides)
    if set(document.values) - {"data"}:
        raise UsageError(
            f"Only these can be set for new input: {', '.join(f'data.{f.name}' for f in fields(Dialect))}."
        )
    with document.placing_errors():
        given = document.values.get("data") or {}
        return Dialect(**Checker(document, print).section(read_signature(Dialect), given, ("data",)))


def _from_table(path: Path, spec: DataSpec, with_targets: bool, keep: Sequence[str], dialect: Dialect) -> NewInput:
    from runner.data.sources.table.stored import StoredTable

    stored, target = StoredTable.from_json(spec.preprocessing["table"]), spec.targets[UNNAMED]
    columns = stored.open(path, dialect)
    table = columns.table
    if with_targets:
        x, y = stored.examples(columns, list(target.classes or ()) if target.task == "classification" else None)
        return NewInput(array_split((x, target.standardised(y)), "new"), notes=table.notes)
    kept = {}
    for name in keep:
        found = table.find(name)
        if found is None:
            raise UsageError(f"--keep {name}: {path} has no such column. {suggest(name, table.cells.columns)}")
        kept[found] = table.cells[found].to_list()
    x = stored.inputs(columns)
    return NewInput(array_split((x,), "new"), dict(kept), [*table.notes, *stored.unseen(columns)])


def _from_images(path: Path, spec: DataSpec, with_targets: bool) -> NewInput:
    shape = spec.input_shape
    if spec.scale is None or UNNAMED not in spec.inputs or len(shape) != 3 or shape[-1] not in (1, 3) or None in shape:
        raise DataError("This run was not trained on image files, so it takes .npy or .npz files.")
    notes: list[str] = []
    if with_targets:
        if not path.is_dir():
            raise DataError(f"{path} has no label. Give a folder with a folder of images for each class.")
        example: tuple[Any, ...] = labelled(by_class(path, notes), spec.classes, shape)
    else:
        example = (images.ImageFiles(images.list_files(path)[0] if path.is_dir() else [path], shape),)
    if not len(example[0]):
        raise DataError(f"{path} holds no images.")
    images.survey(example[0].files)
    return NewInput(array_split(example, "new"), {"file": list(map(str, example[0].files))}, notes)


def _from_arrays(path: Path, spec: DataSpec, with_targets: bool) -> ArraySplit:
    found = {"x": read_npy(path)} if path.suffix.lower() == ".npy" else read_arrays(path)[0]
    if len(found) == 1 and not with_targets:
        found = {"x": next(iter(found.values()))} | found

    def pick(name: str, part: str) -> Any:
        spellings = [name.lower()] if name != UNNAMED else [part, f"{part}_test"]
        if match := next((each for each in spellings if each in found), None):
            return found[match]
        raise DataError(f"{path} has no array {' or '.join(spellings)}. It holds: {', '.join(found)}.")

    x = {name: _fitted(pick(name, "x"), each, spec, path) for name, each in spec.inputs.items()}
    targets: dict[str, Target] = {name: each for name, each in spec.targets.items() if with_targets and each.outputs}
    y = {name: encode_like(each, np.asarray(pick(name, "y")), str(path)) for name, each in targets.items()}
    return array_split((unnamed(x), unnamed(y) if y else None), "new")


def _fitted(x: Any, expected: Input, spec: DataSpec, path: Path) -> Any:
    """A grey image may lack its channel axis, and a single example its row axis."""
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
