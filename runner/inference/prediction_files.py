"""Writing predictions as CSV, Parquet or .npz."""

import io
import zipfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from runner.aliases import Array
from runner.display.csv_output import FORMULA, HARMLESS, CsvWriter, inert
from runner.errors import UsageError
from runner.inference.inputs import NewInput
from runner.inference.predict import BlockPredictor
from runner.rundir.atomic import replacing


def require_known_format(output: Path) -> None:
    """Refuse a file name that names no format."""
    if output.suffix.lower() not in (".csv", ".tsv", ".txt", ".jsonl", ".parquet", ".npz"):
        raise UsageError(f"--output {output}: the name must end in .csv, .tsv, .jsonl, .parquet or .npz.")


def write_predictions(block_predictor: BlockPredictor, blocks: Iterable[NewInput], output: Path) -> int:
    """Write the file, which appears only once it is complete. Return the number of rows."""
    return _write(block_predictor.frames(blocks), lambda: block_predictor.arrays(blocks), output)


def write_frame(frame: pl.DataFrame, output: Path) -> int:
    """Do the same for columns of text."""
    return _write([frame], lambda: {each.name: np.array(each.fill_null("").to_list()) for each in frame}, output)


def _write(frames: Iterable[pl.DataFrame], arrays: Callable[[], Mapping[str, Array]], output: Path) -> int:
    suffix = output.suffix.lower()
    with replacing(output) as partial, partial.open("wb") as file:
        if suffix == ".npz":
            return _write_npz(arrays(), file)
        if suffix in (".parquet", ".jsonl"):
            frame = pl.concat(frames)
            (frame.write_parquet if suffix == ".parquet" else frame.write_ndjson)(file)
            return frame.height
        with io.TextIOWrapper(file, "utf-8", newline="") as text:
            return write_csv(frames, text, "\t" if suffix == ".tsv" else ",")


def write_csv(frames: Iterable[pl.DataFrame], stream: IO[str], delimiter: str = ",") -> int:
    """Write each frame as it is made, and return the number of rows."""
    rows = 0
    for frame in frames:
        if not rows:
            CsvWriter(stream, delimiter).writerow(map(inert, frame.columns))
        guarded = frame.with_columns(_inert(column) for column in frame if column.dtype == pl.String)
        stream.write(guarded.write_csv(include_header=False, separator=delimiter))
        rows += frame.height
    return rows


def _inert(text: pl.Series) -> pl.Series:
    """Apply `inert` to a whole column. Empty text becomes null, which is written without quotes."""
    is_formula = (text.str.contains(FORMULA) & ~text.str.contains(HARMLESS)).fill_null(False)
    guarded = ("'" + text).zip_with(is_formula, text) if is_formula.any() else text
    return guarded.replace("", None).alias(text.name)


def _write_npz(arrays: Mapping[str, Array], file: IO[bytes]) -> int:
    """Write the arrays one by one, since np.savez takes their names as keywords and can't write one called `file`."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    return len(next(iter(arrays.values())))
