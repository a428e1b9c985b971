"""Predictions as CSV or as arrays."""

import io
import itertools
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from runner.data.spec import Target
from runner.display.csv_output import CsvWriter, inert
from runner.errors import UsageError
from runner.inference.inputs import NewInput
from runner.inference.trained import Prediction, Trained, class_names, titled
from runner.rundir.atomic import replacing

Columns = dict[str, list[Any]]

_UNKNOWN = Target("custom", (), 0)


def write_predictions(trained: Trained, new: NewInput, output: Path) -> None:
    """The file appears only once it is whole."""
    with replacing(output) as partial, partial.open("wb") as file:
        if output.suffix.lower() == ".npz":
            _write_npz(file, _arrays(trained, new))
        else:
            with io.TextIOWrapper(file, "utf-8", newline="") as text:
                write_csv(trained, new, text, "\t" if output.suffix.lower() == ".tsv" else ",")


def write_csv(trained: Trained, new: NewInput, stream: IO[str], delimiter: str = ",") -> None:
    writer = CsvWriter(stream, delimiter)
    kept = zip(*new.kept.values(), strict=True) if new.kept else itertools.repeat(())
    for index, columns in enumerate(_column_batches(trained, new)):
        if index == 0:
            writer.writerow(
                map(inert, [*(f"input_{name}" if name in columns else name for name in new.kept), *columns])
            )
        for row, extra in zip(zip(*columns.values(), strict=True), kept, strict=False):
            writer.writerow([*(inert(cell or "") for cell in extra), *row])


def _column_batches(trained: Trained, new: NewInput) -> Iterator[Columns]:
    for _, predictions in trained.predict(new.split):
        columns: Columns = {}
        for name, prediction in predictions.items():
            found = _columns(trained.spec.targets.get(name, _UNKNOWN), prediction)
            columns |= {titled(name, title): cells for title, cells in found.items()}
        yield columns


def _columns(target: Target, prediction: Prediction) -> Columns:
    value = prediction.value
    if value.ndim > (1 if target.task == "classification" else 2):
        raise UsageError(
            f"A prediction has the shape {value.shape[1:]}, which doesn't fit a row. Use --output FILE.npz."
        )
    names = class_names(target)
    if prediction.probabilities is None:
        if value.ndim == 1 or value.shape[1] == 1:
            return {"prediction": _shortest(value.reshape(-1))}
        names = names if len(names) == value.shape[1] else list(map(str, range(value.shape[1])))
        return {f"prediction_{name}": _shortest(column) for name, column in zip(names, value.T, strict=True)}
    labels = (
        [names[index] for index in value]
        if value.ndim == 1
        else [";".join(itertools.compress(names, row)) for row in value]
    )
    shares = zip(names, prediction.probabilities.T, strict=True)
    return {"prediction": list(map(inert, labels))} | {
        f"probability_{name}": _shortest(column) for name, column in shares
    }


def _shortest(numbers: Any) -> list[str]:
    """As few digits as give the single-precision value back."""
    return list(map(str, numbers))


def _write_npz(file: IO[bytes], arrays: dict[str, Any]) -> None:
    """np.savez takes the names as keywords, and so can't write one called `file`."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def _arrays(trained: Trained, new: NewInput) -> dict[str, Any]:
    batches = [predictions for _, predictions in trained.predict(new.split)]
    arrays = {name: np.array([cell or "" for cell in cells]) for name, cells in new.kept.items()}
    for name, first in batches[0].items():
        target = trained.spec.targets.get(name, _UNKNOWN)
        values = np.concatenate([batch[name].value for batch in batches])
        arrays[titled(name, "prediction")] = (
            np.array(target.classes)[values] if target.task == "classification" else values
        )
        if first.probabilities is not None:
            arrays[titled(name, "probabilities")] = np.concatenate([batch[name].probabilities for batch in batches])
            arrays[titled(name, "classes")] = np.array(target.classes or range(target.outputs))
    return arrays
