"""Recognising the data that a run began with, wherever it has moved."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from runner.aliases import Array, JsonObject
from runner.data.splits.arrays import chunks
from runner.errors import DataError
from runner.rundir.atomic import file_digest

Decides = Literal["splits", "files", "both"]
_DIGITS = 16  # of a file's SHA-256: enough to tell a change, and small enough for a million images


@dataclass(frozen=True)
class StreamSample:
    """Hashes of a stream's first batches, and of what may put other batches first though the data is the same."""

    batches: str
    order: str  # of its seeds, and of the order of its indices and lists
    members: str = ""  # of its lists, in any order


@dataclass
class Fingerprint:
    """Arrays are known by their content, so saving them again is no change. Other data is known by its files."""

    files: list[Path] = field(default_factory=list)
    digests: list[str] = field(default_factory=list)
    splits: dict[str, str] = field(default_factory=dict)
    decides: Decides = "splits"
    samples: dict[str, StreamSample] = field(default_factory=dict)

    @classmethod
    def take(
        cls, files: list[Path], splits: dict[str, str], decides: Decides, samples: dict[str, StreamSample]
    ) -> "Fingerprint":
        """Hash the files, and return the fingerprint."""
        return cls(files, [file_digest(file)[:_DIGITS] for file in files], splits, decides, samples)

    def to_json(self) -> JsonObject:
        """Return the fingerprint as it is stored in run.json."""
        samples = {"samples": {name: vars(each) for name, each in self.samples.items()}} if self.samples else {}
        return {"files": " ".join(self.digests), "splits": self.splits} | samples

    def reordered(self, began_with: JsonObject) -> list[str]:
        """Return a warning for each stream that holds the same data as when the run began, but in another order."""
        cause = "is shuffled differently than when the run began. Seed the generators that it is built with."
        return [f"The {name} split {cause}" for name, reordered in self._other_samples(began_with).items() if reordered]

    def _other_samples(self, began_with: JsonObject) -> dict[str, bool]:
        """Return, for each stream whose first batches have changed, whether another order explains it."""
        before = {name: StreamSample(**each) for name, each in began_with.get("samples", {}).items()}
        return {
            name: now.order != before[name].order and now.members == before[name].members
            for name, now in self.samples.items()
            if name in before and now.batches != before[name].batches
        }

    def require_same_files(self, digests: list[str]) -> None:
        """Raise an error that names the file, if the files are not those with which another fold began."""
        Fingerprint(self.files, self.digests, decides="files").require_same({"files": " ".join(digests), "splits": {}})

    def require_same(self, began_with: JsonObject) -> None:
        """Raise an error that names the file or the split, if the data is not what the run began with."""
        digests, splits = began_with["files"].split(), began_with["splits"]
        changed_splits = [name for name in splits | self.splits if splits.get(name) != self.splits.get(name)]
        changed_splits += [name for name, reordered in self._other_samples(began_with).items() if not reordered]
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


def hash_arrays(arrays: Iterable[Array]) -> str:
    """Return a hash of the arrays' types, shapes and values."""
    digest = hashlib.sha256()
    for array in map(np.atleast_1d, arrays):
        digest.update(f"{array.dtype}{array.shape}".encode())
        for _, chunk in chunks(array):
            if chunk.dtype.kind == "T":  # it holds pointers to its strings
                digest.update(json.dumps(chunk.tolist()).encode())
            else:
                digest.update(np.ascontiguousarray(chunk).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
