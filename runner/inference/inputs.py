"""New input for a trained model, read and transformed as the run's own data was."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from runner.data.preprocessor import NewData, ReadRequest
from runner.data.spec import named, unnamed
from runner.data.splits import ArraySplit
from runner.data.targets.encoding import encode_like
from runner.display.live.reporter import Reporter
from runner.errors import DataError, UsageError
from runner.inference.predictor import Predictor


@dataclass(frozen=True)
class GivenRows:
    """Input that comes from Python, such as a frame or an array."""

    values: object

    def __str__(self) -> str:
        return "the input"


@dataclass(frozen=True)
class NewInput:
    """Examples in the form that the model takes."""

    split: ArraySplit
    kept: Mapping[str, Collection[str | None]]  # columns to show beside the predictions
    rows_each: int | None = None  # if a prediction is a sequence, with a row of `kept` for each of its steps
    raw: object = None  # as the preprocessor has read them


def read_labelled(
    source: Path | GivenRows, predictor: Predictor, overrides: Sequence[str], reporter: Reporter
) -> tuple[NewData[object], ArraySplit]:
    """Read all of the input with its targets. Return it as it was read, and transformed."""
    request = _request(source, predictor, True, (), overrides, reporter)
    preprocessor = predictor.preprocessor
    new = (
        preprocessor.read_rows(source.values, request) if isinstance(source, GivenRows) else preprocessor.read(request)
    )
    return new, _transformed(new, request, predictor, reporter).split


def read_blocks(
    source: Path | GivenRows, predictor: Predictor, keep: Sequence[str], overrides: Sequence[str], reporter: Reporter
) -> Iterator[NewInput]:
    """Read and transform the inputs, a block at a time."""
    request, reader = _request(source, predictor, False, keep, overrides, reporter), predictor.preprocessor
    for new in (
        [reader.read_rows(source.values, request)] if isinstance(source, GivenRows) else reader.read_blocks(request)
    ):
        yield _transformed(new, request, predictor, reporter)


def _request(
    source: Path | GivenRows,
    predictor: Predictor,
    with_targets: bool,
    keep: Sequence[str],
    overrides: Sequence[str],
    reporter: Reporter,
) -> ReadRequest:
    """Return the request, if the run's preprocessor can honour it."""
    request = ReadRequest(Path(str(source)), predictor.spec, with_targets, keep, overrides, reporter.progress)
    if isinstance(source, Path) and not source.exists():
        raise DataError(f"There is no {request.path}.")
    if (request.keep or request.overrides) and not predictor.preprocessor.takes_options:
        option = "--keep" if request.keep else request.overrides[0]
        raise UsageError(f"{option} is for tables, and this run was not trained on one.")
    return request


def _transformed(new: NewData[object], request: ReadRequest, predictor: Predictor, reporter: Reporter) -> NewInput:
    spec, preprocessor, path = predictor.spec, predictor.preprocessor, request.path
    reporter.tell(new.notes, new.warnings)
    if request.with_targets and new.y is None and any(target.outputs for target in spec.targets.values()):
        raise DataError(f"The preprocessor {preprocessor.name!r} read no targets from {path}, so it can't be scored.")
    targets = named(new.y) if request.with_targets and new.y is not None else {}
    subject = (
        str(path) if preprocessor.is_built_in else f"The y that {type(preprocessor).__name__}.read gave for {path}"
    )
    y = {name: encode_like(spec.targets[name], np.asarray(values), subject) for name, values in targets.items()}
    split = predictor.as_split(new.x, unnamed(y) if y else None, new.weights)
    return NewInput(split, new.kept, new.rows_each, new.x)
