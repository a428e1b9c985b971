"""Recognising the data that a run began with, wherever it has moved."""

import hashlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from runner.data.array_splits import chunks
from runner.errors import DataError

Decides = Literal["splits", "files", "both"]
_DIGITS = 16  # of a file's SHA-256: enough to tell a change, and small enough for a million images


@dataclass
class Fingerprint:
    """Arrays are known by their content, so saving them again is no change. Other data is known by its files."""

    files: list[Path] = field(default_factory=list)
    digests: list[str] = field(default_factory=list)
    splits: dict[str, str] = field(default_factory=dict)
    decides: Decides = "splits"

    @classmethod
    def take(cls, files: list[Path], splits: dict[str, str], decides: Decides) -> "Fingerprint":
        return cls(files, [_hash_file(file) for file in files], splits, decides)

    def to_json(self) -> dict[str, Any]:
        return {"files": " ".join(self.digests), "splits": self.splits}

    def require_same(self, began_with: Mapping[str, Any]) -> None:
        digests, splits = began_with["files"].split(), began_with["splits"]
        changed_splits = [name for name in splits | self.splits if splits.get(name) != self.splits.get(name)]
        changed = {"files": digests != self.digests, "splits": bool(changed_splits)}
        if not changed.get(self.decides, any(changed.values())):
            return
        known = set(digests)
        new = [file for file, digest in zip(self.files, self.digests, strict=True) if digest not in known]
        if new:
            more = f" (and {len(new) - 1:,} more)" if len(new) > 1 else ""
            cause = f"{new[0]}{more} is not as it was when this run began"
        elif changed["files"]:
            cause = (
                f"Files were moved or removed since this run began: it had {len(digests):,}, now {len(self.files):,}"
            )
        else:
            cause = f"The {changed_splits[0]} split is not the one that this run began with"
        raise DataError(f"{cause}. Restore the data, or start a new run; training.init_from carries the weights over.")


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:_DIGITS]


def hash_arrays(arrays: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for array in map(np.atleast_1d, arrays):
        digest.update(f"{array.dtype}{array.shape}".encode())
        for _, chunk in chunks(array):
            digest.update(np.ascontiguousarray(chunk).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
