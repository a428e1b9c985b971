"""New input for a trained model, read and transformed as the run's own data was."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from runner.data.array_splits import array_split
from runner.data.preprocessor import ReadRequest
from runner.data.spec import named, unnamed
from runner.data.splits import ArraySplit
from runner.data.targets import encode_like
from runner.errors import DataError, UsageError
from runner.inference.trained import Trained


@dataclass(frozen=True)
class NewInput:
    """Examples in the form that the model takes."""

    split: ArraySplit
    kept: Mapping[str, Sequence[str | None]]  # columns to show beside the predictions
    notes: Sequence[str]


def read_input(
    path: Path, trained: Trained, *, with_targets: bool, keep: Sequence[str] = (), overrides: Sequence[str] = ()
) -> NewInput:
    """Read a file or a folder with the run's preprocessor, and transform it."""
    if not path.exists():
        raise DataError(f"There is no {path}.")
    spec, preprocessor = trained.spec, trained.preprocessor
    if (keep or overrides) and not preprocessor.takes_options:
        raise UsageError(f"{'--keep' if keep else overrides[0]} is for tables, and this run was not trained on one.")
    new = preprocessor.read(ReadRequest(path, spec, with_targets, keep, overrides))
    if with_targets and new.y is None and any(target.outputs for target in spec.targets.values()):
        raise DataError(f"The preprocessor {preprocessor.name!r} read no targets from {path}, so it can't be scored.")
    targets = named(new.y) if with_targets and new.y is not None else {}
    y = {name: encode_like(spec.targets[name], np.asarray(values), str(path)) for name, values in targets.items()}
    split = array_split((preprocessor.transform(new.x), unnamed(y) if y else None), "new")
    return NewInput(split, new.kept, new.notes)
