"""Checkpoints on disk.

Each is a folder with one safetensors file. The file's header carries the JSON state and the checksum, so a single
rename publishes a checkpoint or replaces it.
"""

from __future__ import annotations

import hashlib
import json
import re
import shutil
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from runner.aliases import Array, JsonObject
from runner.errors import RunnerError
from runner.rundir.atomic import PARTIAL, explaining_write_errors, partial_name, sync, write_atomically, write_durably

Arrays = dict[str, list[Array]]  # groups, such as "model" and "optimizer"; an array is known by its position

FILE = "state.safetensors"
_MAX_HEADER = 100_000_000  # safetensors' own limit


class DamagedCheckpointError(RunnerError):
    """A checkpoint can't be read, or fails its checksum."""


@dataclass
class Checkpoint:
    """All that a run needs to continue from `step`: its state as plain data, and its arrays by group."""

    step: int
    state: JsonObject
    arrays: Arrays


class CheckpointStore:
    """The checkpoints of one run, in `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, step: int) -> Path:
        """Return the folder of the checkpoint at `step`, whether or not it exists."""
        return self.folder / f"step-{step:08d}"

    def steps(self) -> list[int]:
        """Return the steps that have a checkpoint, oldest first."""
        names = (re.fullmatch(r"step-(\d+)", path.name) for path in self.folder.glob("step-*"))
        return sorted(int(match[1]) for match in names if match)

    def save(self, checkpoint: Checkpoint) -> None:
        """Write `checkpoint` atomically, in place of any other at its step."""
        from safetensors.numpy import save  # NumPy would take a fifth of the time that `stats` has

        digests = _digests(checkpoint.arrays)
        state = json.dumps(checkpoint.state | {"weights_sha256": digests.get("model")})
        content = save(ungrouped(checkpoint.arrays), metadata={"state": state, "sha256": _checksum(state, digests)})
        path = self.path(checkpoint.step)
        if path.exists():
            write_atomically(path / FILE, content)
            return
        partial = partial_name(path)
        with explaining_write_errors(path):
            try:
                partial.mkdir(parents=True, exist_ok=True)
                write_durably(partial / FILE, content)
                sync(partial)
                partial.rename(path)
            except OSError:
                shutil.rmtree(partial, ignore_errors=True)
                raise
            sync(self.folder)

    def load(self, step: int) -> Checkpoint:
        """Read the checkpoint at `step` and verify its checksum, or raise `DamagedCheckpointError`."""
        from safetensors import SafetensorError
        from safetensors.numpy import load

        metadata = self._metadata(step)
        try:
            arrays = grouped(load((self.path(step) / FILE).read_bytes()))
        except (OSError, SafetensorError, ValueError, KeyError) as error:
            raise self._damaged(step, str(error)) from error
        if _checksum(metadata["state"], _digests(arrays)) != metadata["sha256"]:
            raise self._damaged(step, "its checksum doesn't match")
        return Checkpoint(step, json.loads(metadata["state"]), arrays)

    def peek(self, step: int) -> JsonObject:
        """Return the state of the checkpoint at `step`, without reading its arrays or verifying its checksum."""
        try:
            state = json.loads(self._metadata(step)["state"])
            if state["stats"]["global_step"] != step or not isinstance(state["progress"], dict):
                raise ValueError("it belongs to another step")
        except (ValueError, KeyError, TypeError) as error:
            raise self._damaged(step, "its state is unreadable") from error
        return dict(state)

    def remove(self, steps: Collection[int]) -> None:
        """Delete the checkpoints at `steps`.

        Each is renamed first, and the newest goes first, so that a kill leaves only intact checkpoints of one history.
        """
        for step in sorted(steps, reverse=True):
            discarded = partial_name(self.path(step))
            with explaining_write_errors(self.folder):
                self.path(step).rename(discarded)
                shutil.rmtree(discarded)

    def set_aside(self, step: int) -> Path:
        """Move the checkpoint at `step` to set-aside/, where the run ignores it, and return its new path."""
        path = self.path(step)
        target = self.folder / "set-aside" / path.name
        while target.exists():
            target = target.with_name(target.name + "+")
        with explaining_write_errors(target):
            target.parent.mkdir(exist_ok=True)
            return path.rename(target)

    def clear_partials(self) -> None:
        """Delete what killed writes have left."""
        for path in self.folder.glob(f".*{PARTIAL}"):
            shutil.rmtree(path, ignore_errors=True)

    def _metadata(self, step: int) -> dict[str, str]:
        try:
            with (self.path(step) / FILE).open("rb") as file:
                length = min(int.from_bytes(file.read(8), "little"), _MAX_HEADER)
                metadata = json.loads(file.read(length))["__metadata__"]
            return {key: str(metadata[key]) for key in ("state", "sha256")}
        except OSError as error:
            raise self._damaged(step, f"{FILE}: {error.strerror}") from error
        except (ValueError, KeyError, TypeError) as error:
            raise self._damaged(step, "its header is unreadable") from error

    def _damaged(self, step: int, cause: str) -> DamagedCheckpointError:
        return DamagedCheckpointError(f"The checkpoint {self.path(step)} is damaged ({cause}).")


def ungrouped(groups: Arrays) -> dict[str, Array]:
    """Return the arrays of all groups under flat names, such as "model/0"."""
    return {f"{group}/{i}": array for group, arrays in groups.items() for i, array in enumerate(arrays)}


def grouped(tensors: dict[str, Array]) -> Arrays:
    """Sort arrays back into their groups: the inverse of `ungrouped`."""
    counts = Counter(name.rpartition("/")[0] for name in sorted(tensors))
    return {group: [tensors[f"{group}/{i}"] for i in range(count)] for group, count in counts.items()}


def _digests(groups: Arrays) -> dict[str, str]:
    """Return the SHA-256 of each group that has arrays, over their types, shapes and content."""
    digests = {}
    for group, arrays in groups.items():
        digest = hashlib.sha256()
        for array in arrays:
            digest.update(f"{array.dtype}{array.shape}".encode())
            digest.update(array.reshape(-1).data)
        if arrays:
            digests[group] = digest.hexdigest()
    return digests


def _checksum(state: str, digests: dict[str, str]) -> str:
    return hashlib.sha256(json.dumps([state, digests], sort_keys=True).encode()).hexdigest()
