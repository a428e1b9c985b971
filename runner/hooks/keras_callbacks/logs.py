"""Converting between a row of the history and the `logs` of Keras's callbacks."""

import re
from collections.abc import Mapping

import numpy as np

_ENTRY = re.compile(r"(.+)\[([\d, ]+)\]")


def to_logs(metrics: Mapping[str, float]) -> dict[str, object]:
    """Return the metrics as `fit` would give them: a metric with entries `name[i]` is an array again."""
    logs: dict[str, object] = {}
    arrays: dict[str, dict[tuple[int, ...], float]] = {}
    for name, value in metrics.items():
        if match := _ENTRY.fullmatch(name):
            arrays.setdefault(match[1], {})[tuple(map(int, match[2].split(",")))] = value
        else:
            logs[name] = value
    for name, entries in arrays.items():
        shape = [last + 1 for last in max(entries)]
        logs[name] = np.array([entries[index] for index in sorted(entries)], np.float32).reshape(shape)
    return dict(sorted(logs.items(), key=lambda item: (item[0].startswith("val_"), item[0])))


def as_number(value: object) -> float | None:
    """Return a value that a callback has added to the logs as a float, or None if it isn't a single number."""
    array = np.asarray(value)
    return float(array) if array.ndim == 0 and array.dtype.kind in "biuf" else None
