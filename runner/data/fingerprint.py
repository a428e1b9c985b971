"""Recognising the data that a run began with, wherever it has moved."""

import hashlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from runner.data.array_splits import chunks
from runner.errors import DataError

Fingerprint = dict[str, Any]  # {"files": [{"path", "sha256"}], "splits": {name: sha256}}


def hash_files(files: Iterable[Path]) -> list[dict[str, str]]:
    hashed = []
    for path in files:
        with path.open("rb") as file:
            hashed.append({"path": str(path), "sha256": hashlib.file_digest(file, "sha256").hexdigest()})
    return hashed


def hash_arrays(arrays: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for array in map(np.atleast_1d, arrays):
        digest.update(f"{array.dtype}{array.shape}".encode())
        for _, chunk in chunks(array):
            digest.update(np.ascontiguousarray(chunk).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def require_same_data(began_with: Fingerprint, found: Fingerprint) -> None:
    """Arrays are known by their content, so saving them again is no change. A stream is known by its files too."""
    known = {file["sha256"] for file in began_with["files"]}
    changed_files = [file["path"] for file in found["files"] if file["sha256"] not in known]
    old, new = began_with["splits"], found["splits"]
    changed_splits = [name for name in old | new if old.get(name) != new.get(name)]
    if not changed_splits and not (changed_files and began_with["streamed"]):
        return
    if changed_files:
        cause = f"{', '.join(changed_files)} has changed since this run began"
    else:
        cause = f"The {changed_splits[0]} split is not the one that this run began with"
    raise DataError(f"{cause}. Restore the data, or start a new run; `training.init_from` carries the weights over.")
