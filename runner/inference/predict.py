"""Predictions as frames, as CSV or as arrays."""

import io
import itertools
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from runner.aliases import Array
from runner.data.spec import Target
from runner.display.csv_output import FORMULA, HARMLESS, CsvWriter, inert
from runner.errors import UsageError
from runner.inference.inputs import NewInput
from runner.inference.trained import Prediction, Trained, class_names, titled
from runner.rundir.atomic import replacing

_UNKNOWN = Target("custom", (), 0)


def write_predictions(trained: Trained, blocks: Iterable[NewInput], output: Path) -> int:
    """Write a .csv, .tsv or .npz file, which appears only once it is complete. Return the number of rows."""
    with replacing(output) as partial, partial.open("wb") as file:
        if output.suffix.lower() == ".npz":
            return _write_npz(trained, blocks, file)
        with io.TextIOWrapper(file, "utf-8", newline="") as text:
            return write_csv(trained, blocks, text, "\t" if output.suffix.lower() == ".tsv" else ",")


def write_csv(trained: Trained, blocks: Iterable[NewInput], stream: IO[str], delimiter: str = ",") -> int:
    """Write each batch's predictions as they are made, and return the number of rows."""
    rows = 0
    for frame in prediction_frames(trained, blocks):
        if not rows:
            CsvWriter(stream, delimiter).writerow(map(inert, frame.columns))
        guarded = frame.with_columns(_inert(column) for column in frame if column.dtype == pl.String)
        stream.write(guarded.write_csv(include_header=False, separator=delimiter))
        rows += frame.height
    return rows


def prediction_frames(trained: Trained, blocks: Iterable[NewInput]) -> Iterator[pl.DataFrame]:
    """Yield a frame for each batch: the kept columns, then each target's prediction and probabilities."""
    for block in blocks:
        kept = [pl.Series(name, cells, pl.String) for name, cells in block.kept.items()]
        start = 0
        for predictions in _by_row(trained, block):
            columns: dict[str, pl.Series] = {}
            for name, prediction in predictions.items():
                found = _columns(trained.spec.targets.get(name, _UNKNOWN), prediction)
                columns |= {titled(name, title): cells for title, cells in found.items()}
            rows = len(next(iter(columns.values())))
            beside = {
                f"input_{each.name}" if each.name in columns else each.name: each.slice(start, rows) for each in kept
            }
            yield pl.DataFrame(beside | columns)
            start += rows


def _by_row(trained: Trained, block: NewInput) -> Iterator[dict[str, Prediction[Array]]]:
    """Yield each batch's predictions. If the block has a row for each step of a sequence, so have they."""
    for _, predictions in trained.predict(block.split):
        yield {name: _steps_as_rows(each) for name, each in predictions.items()} if block.rows_each else predictions


def _steps_as_rows(prediction: Prediction[Array]) -> Prediction[Array]:
    parts = {name: each for name, each in vars(prediction).items() if each is not None}
    return Prediction(**{name: each.reshape(-1, *each.shape[2:]) for name, each in parts.items()})


def _inert(text: pl.Series) -> pl.Series:
    """Apply `inert` to a whole column. Empty text becomes null, which is written without quotes."""
    is_formula = (text.str.contains(FORMULA) & ~text.str.contains(HARMLESS)).fill_null(False)
    guarded = ("'" + text).zip_with(is_formula, text) if is_formula.any() else text
    return guarded.replace("", None).alias(text.name)


def _columns(target: Target, prediction: Prediction[Array]) -> dict[str, pl.Series]:
    value, names = prediction.value, class_names(target)
    if value.ndim > (1 if target.task == "classification" else 2):
        shape = value.shape[1:]
        raise UsageError(f"A prediction has the shape {shape}, which doesn't fit a row. Use --output FILE.npz.")
    if prediction.probabilities is None:
        if value.ndim == 1 or value.shape[1] == 1:
            return {"prediction": _series(value.reshape(-1))}
        names = names if len(names) == value.shape[1] else list(map(str, range(value.shape[1])))
        return {f"prediction_{name}": _series(column) for name, column in zip(names, value.T, strict=True)}
    if value.ndim == 1:
        labels = pl.Series(names).gather(value)
    else:
        labels = pl.Series([";".join(itertools.compress(names, row)) for row in value])
    shares = zip(names, prediction.probabilities.T, strict=True)
    return {"prediction": labels} | {f"probability_{name}": _series(column) for name, column in shares}


def _series(values: Array) -> pl.Series:
    """Return a model's outputs as a column. Floats stay single, so that they are written with the fewest digits."""
    if values.dtype.kind in "OSb":  # text or truth values, from a custom task
        return pl.Series(values.astype(str))
    return pl.Series(values if values.dtype.kind in "iu" or values.dtype == np.float64 else values.astype(np.float32))


def _write_npz(trained: Trained, blocks: Iterable[NewInput], file: IO[bytes]) -> int:
    """Write the arrays one by one, since np.savez takes their names as keywords and can't write one called `file`."""
    arrays, rows = _arrays(trained, blocks)
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    return rows


def _arrays(trained: Trained, blocks: Iterable[NewInput]) -> tuple[dict[str, Array], int]:
    """Return all the predictions by name, and the number of rows."""
    kept: dict[str, list[str]] = defaultdict(list)
    batches: list[dict[str, Prediction[Array]]] = []
    rows = 0
    for block in blocks:
        for name, cells in block.kept.items():
            kept[name] += (cell or "" for cell in cells)
        batches += _by_row(trained, block)
        rows += len(block.split) * (block.rows_each or 1)
    arrays = {}
    for name in batches[0]:
        target = trained.spec.targets.get(name, _UNKNOWN)
        values = np.concatenate([batch[name].value for batch in batches])
        is_class = target.task == "classification"
        arrays[titled(name, "prediction")] = np.array(target.classes)[values] if is_class else values
        if shares := [each for batch in batches if (each := batch[name].probabilities) is not None]:
            arrays[titled(name, "probabilities")] = np.concatenate(shares)
            arrays[titled(name, "classes")] = np.array(target.classes or range(target.outputs))
    return {f"input_{name}" if name in arrays else name: np.array(cells) for name, cells in kept.items()} | arrays, rows
