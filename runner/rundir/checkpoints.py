"""Checkpoints on disk.

Each is a folder with one safetensors file. The file's header carries the JSON state and the checksum, so a single
rename publishes a checkpoint or replaces it. The weights of a frozen front are in a file beside the folders.

    model/N           model.variables, with seeds, then the layers' plain tf.Variables; bfloat16 as its bits in uint16
    vocabulary/N      the SHA-256 of each lookup layer's vocabulary
    optimizer/N       optimizer.variables
    other/N           the metrics' variables, and every other variable that the traced step uses
    replica-R/N       the seeds and other variables that replica R has of its own
    observed, outputs step values that hooks have yet to observe
    hook-arrays/N     the arrays in the states of hooks and callbacks
    hooks/0           the JSON of the hooks' state, if that is too large for the header
    metadata `state`  JSON: TrainingStats, Progress, the hooks' state, the config, the length of metrics.jsonl, the
                      checkpoints that this one replaces, and the SHA-256 of each group
    metadata `sha256` the checksum of all of the above
"""

import hashlib
import json
import re
import shutil
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from runner.aliases import Array, JsonObject
from runner.errors import RunnerError
from runner.rundir import tensor_file
from runner.rundir.atomic import PARTIAL, partial_name, sync
from runner.rundir.frozen_weights import FrozenWeights
from runner.rundir.guard import FolderGuard
from runner.rundir.migration import migrate
from runner.rundir.tensor_file import Arrays, StoredArrays, TensorFile, UnreadableArrayError, digest_of

FILE = "state.safetensors"
AVERAGES = "averages"  # not stored as a group: those of the optimizer's arrays that are the weights' moving averages
UNFROZEN = "unfrozen"  # the group that lists the weights that began frozen and train by now
SWAPPED = "swapped"  # the group that lists the weights which hold their averages at present
FROZEN = "frozen"  # a key of the state: the positions of the model's arrays that are stored once for all checkpoints
_FROZEN_DIGEST = "frozen_sha256"
FOR_PREDICTION = ("model", "vocabulary", AVERAGES, UNFROZEN, SWAPPED)
_HOOKS = "hooks"  # a key of the state or, if that is too large for the header, a group with its JSON
_MAX_STATE = 10_000_000


class DamagedCheckpointError(RunnerError):
    """A checkpoint can't be read, or fails its checksum."""


@dataclass
class Checkpoint:
    """All that a run needs to continue from `step`: its state as plain data, and its arrays by group."""

    step: int
    state: JsonObject
    arrays: Arrays

    def release(self) -> None:
        """Drop the arrays and the hooks' state once they are restored, which also closes a loaded checkpoint's file."""
        self.arrays.clear()
        self.state.pop(_HOOKS, None)


class CheckpointStore:
    """The checkpoints of one run, in `folder`."""

    def __init__(self, folder: Path, guard: FolderGuard | None = None) -> None:
        self.folder = folder
        self._guard = guard or FolderGuard(folder)
        self._frozen = FrozenWeights(folder)

    def exist(self) -> bool:
        """Return whether there is any checkpoint."""
        return any(self.folder.glob(f"step-*/{FILE}"))

    def path(self, step: int) -> Path:
        """Return the folder of the checkpoint at `step`, whether or not it exists."""
        return self.folder / f"step-{step:08d}"

    def steps(self) -> list[int]:
        """Return the steps that have a checkpoint, oldest first."""
        names = (re.fullmatch(r"step-(\d+)", path.name) for path in self.folder.glob("step-*"))
        return sorted(int(match[1]) for match in names if match)

    def save(self, checkpoint: Checkpoint) -> None:
        """Write `checkpoint` atomically, in place of any other at its step."""
        path = self.path(checkpoint.step)
        partial = partial_name(path)
        with self._guard.writing(path):
            arrays, metadata = _encode(self._without_frozen(checkpoint))
            try:
                partial.mkdir(parents=True, exist_ok=True)
                tensor_file.write(partial / FILE, arrays, metadata)
                sync(partial)
                self._guard.check()  # again, as a large file takes a while
                source, target = (partial / FILE, path / FILE) if path.exists() else (partial, path)
                sync(source.replace(target).parent)
            finally:
                if self._guard.is_in_place():
                    shutil.rmtree(partial, ignore_errors=True)

    def load(self, step: int, groups: Collection[str] | None = None) -> Checkpoint:
        """Open the checkpoint at `step` and verify its checksum, or raise `DamagedCheckpointError`.

        Its arrays stay on the disk until they are used. With `groups`, such as `FOR_PREDICTION`, it has only those,
        and no other is read, unless the checkpoint is too old to have a checksum for each.
        """
        self._guard.check()
        try:
            state, arrays = _decode(TensorFile(self.path(step) / FILE), groups)
            return self._with_frozen(Checkpoint(step, migrate(state, self.folder.parent), arrays))
        except FileNotFoundError as error:
            raise self._damaged(step, f"{FILE} is missing") from error
        except (OSError, ValueError, UnreadableArrayError) as error:
            raise self._damaged(step, str(error)) from error
        except (LookupError, TypeError, AttributeError) as error:
            raise self._damaged(step, "its header is unreadable") from error

    def peek(self, step: int) -> JsonObject:
        """Return the state of the checkpoint at `step`, without reading its arrays or verifying its checksum."""
        try:
            state = json.loads(tensor_file.read_metadata(self.path(step) / FILE)["state"])
            if state["stats"]["global_step"] != step or not isinstance(state["progress"], dict):
                raise ValueError("it belongs to another step")
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise self._damaged(step, "its state is unreadable") from error
        return dict(state)

    def newest_state(self) -> JsonObject:
        """Return the state in the newest checkpoint whose header can be read, or an empty dict."""
        for step in reversed(self.steps()):
            with suppress(DamagedCheckpointError):  # or pruned just now
                return self.peek(step)
        return {}

    def newest_step(self) -> int:
        """Return the step of that checkpoint, or 0."""
        return int(self.newest_state().get("stats", {}).get("global_step", 0))

    def remove(self, steps: Collection[int]) -> None:
        """Delete the checkpoints at `steps`.

        Each is renamed first, and the newest goes first, so that a kill leaves only intact checkpoints of one history.
        """
        for step in sorted(steps, reverse=True):
            discarded = partial_name(self.path(step))
            with self._guard.writing(self.folder):
                self.path(step).rename(discarded)
            shutil.rmtree(discarded, ignore_errors=True)  # NFS keeps a file that a reader has open; a resume clears it
        if steps and self._frozen.exist():
            with suppress(DamagedCheckpointError), self._guard.writing(self.folder):
                self._frozen.keep_only({self.peek(step).get(_FROZEN_DIGEST, "") for step in self.steps()})

    def set_aside(self, step: int) -> Path:
        """Move the checkpoint at `step` to set-aside/, where the run ignores it, and return its new path."""
        path = self.path(step)
        target = self.folder / "set-aside" / path.name
        while target.exists():
            target = target.with_name(target.name + "+")
        with self._guard.writing(target):
            target.parent.mkdir(exist_ok=True)
            return path.rename(target)

    def clear_partials(self) -> None:
        """Delete what killed writes have left."""
        for path in self.folder.glob(f".*{PARTIAL}"):
            self._guard.check()
            shutil.rmtree(path, ignore_errors=True)

    def _without_frozen(self, checkpoint: Checkpoint) -> Checkpoint:
        """Store the frozen weights, if the state lists any, and return the rest."""
        if FROZEN not in checkpoint.state:
            return checkpoint
        others = dict(enumerate(checkpoint.arrays["model"]))
        digest = self._frozen.save([others.pop(position) for position in checkpoint.state[FROZEN]])
        arrays = checkpoint.arrays | {"model": list(others.values())}
        return Checkpoint(checkpoint.step, checkpoint.state | {_FROZEN_DIGEST: digest}, arrays)

    def _with_frozen(self, checkpoint: Checkpoint) -> Checkpoint:
        state, others = checkpoint.state, checkpoint.arrays.get("model")
        if FROZEN in state and isinstance(others, StoredArrays):
            checkpoint.arrays["model"] = others.interleaved(self._frozen.load(state[_FROZEN_DIGEST]), state[FROZEN])
        return checkpoint

    def _damaged(self, step: int, cause: str) -> DamagedCheckpointError:
        return DamagedCheckpointError(f"The checkpoint {self.path(step)} is damaged ({cause}).")


def needed_steps(state: JsonObject, recovers: bool = True) -> set[int]:
    """Return the steps of a checkpoint with this state, and of the earlier ones that a resume from it may use."""
    progress = state.get("progress", {})
    bests = [(progress.get("best") or {}).get("step"), progress.get("best_training_step")]
    steps = [state.get("stats", {}).get("global_step"), *bests, *progress.get("fallback_steps", []) * recovers]
    return {step for step in steps if step is not None}


def _encode(checkpoint: Checkpoint) -> tuple[Arrays, dict[str, str]]:
    """Return the arrays and the metadata of a checkpoint's file."""
    import numpy as np

    state, arrays = dict(checkpoint.state), {name: group for name, group in checkpoint.arrays.items() if group}
    if len(hooks := json.dumps(state.get(_HOOKS))) > _MAX_STATE:
        state[_HOOKS], arrays[_HOOKS] = None, [np.frombuffer(hooks.encode(), np.uint8)]
    digests = {name: digest_of(group) for name, group in arrays.items()}
    state["weights_sha256"], state["digests"] = digests.get("model"), digests
    if FROZEN in state:
        state["weights_sha256"] = _checksum(state[_FROZEN_DIGEST], {"model": state["weights_sha256"]})
    state["averages_sha256"] = digest_of(_averages(state, arrays))
    text = json.dumps(state)
    return arrays, {"state": text, "sha256": _checksum(text, digests)}


def _decode(file: TensorFile, groups: Collection[str] | None) -> tuple[JsonObject, Arrays]:
    """Return the state and the arrays of `groups`, or of all. Raises `ValueError` if the checksum doesn't match."""
    text = file.metadata["state"]
    arrays: Arrays = dict(file.groups())
    state = json.loads(text)
    stored: dict[str, str] = state.get("digests", {})
    digests = {name: digest for name, digest in stored.items() if groups is not None and name not in groups}
    digests |= {name: digest_of(group) for name, group in arrays.items() if name not in digests}
    is_intact = _checksum(text, digests) == file.metadata["sha256"]
    if is_intact and groups is not None and AVERAGES in groups:
        arrays[AVERAGES] = list(_averages(state, arrays))
        is_intact = not stored or digest_of(arrays[AVERAGES]) == state["averages_sha256"]
    if not is_intact:
        raise ValueError("its checksum doesn't match")
    if groups is not None:
        return state, {name: group for name, group in arrays.items() if name in groups}
    if _HOOKS in arrays:
        state[_HOOKS] = json.loads(arrays.pop(_HOOKS)[0].tobytes())
    return state, arrays


def _averages(state: JsonObject, arrays: Arrays) -> Iterable[Array]:
    return (arrays["optimizer"][position] for _, position in state.get("averages", ()))


def _checksum(state: str, digests: dict[str, str]) -> str:
    return hashlib.sha256(json.dumps([state, digests], sort_keys=True).encode()).hexdigest()
