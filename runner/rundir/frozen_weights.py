"""The frozen weights that a run's checkpoints share, in a file that is named by its content."""

import shutil
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from runner.aliases import Array
from runner.rundir import tensor_file
from runner.rundir.atomic import partial_name, sync
from runner.rundir.tensor_file import StoredArrays, TensorFile, UnreadableArrayError, digest_of

_GROUP = "frozen"
_FILES = "frozen-*.safetensors"


class FrozenWeights:
    """The files of frozen weights in a run's folder of checkpoints. There is one for each stage of unfreezing."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._latest: tuple[Sequence[Array], str] | None = None  # comparing is ten times as fast as hashing

    def exist(self) -> bool:
        """Return whether there is any such file."""
        return any(self._folder.glob(_FILES))

    def save(self, arrays: Sequence[Array]) -> str:
        """Store `arrays` unless they are stored already, and return their digest."""
        import numpy as np

        latest = self._latest
        is_same = latest and len(latest[0]) == len(arrays) and all(map(np.array_equal, latest[0], arrays))
        digest = latest[1] if latest and is_same else digest_of(arrays)
        path = self._path(digest)
        if not (path.exists() and (is_same or _holds(path, digest))):
            partial = partial_name(path) / path.name  # in a folder, which is what a resume clears after a kill
            try:
                partial.parent.mkdir(parents=True, exist_ok=True)
                if not self._link_from_neighbour(digest, partial):
                    tensor_file.write(partial, {_GROUP: arrays}, {})
                sync(partial.replace(path).parent)
            finally:
                shutil.rmtree(partial.parent, ignore_errors=True)
        self._latest = arrays, digest
        return digest

    def load(self, digest: str) -> StoredArrays:
        """Open the arrays with this digest, or raise `ValueError`."""
        path = self._path(digest)
        if not _holds(path, digest):
            raise ValueError(f"{path.name}, with its frozen weights, is {'damaged' if path.exists() else 'missing'}")
        return TensorFile(path).groups()[_GROUP]

    def keep_only(self, digests: Collection[str]) -> None:
        """Delete the files of all other digests."""
        for path in set(self._folder.glob(_FILES)) - set(map(self._path, digests)):
            path.unlink(missing_ok=True)

    def _path(self, digest: str) -> Path:
        return self._folder / f"frozen-{digest[:16]}.safetensors"

    def _link_from_neighbour(self, digest: str, link: Path) -> bool:
        """Make a hard link to the same weights in a run beside this one, such as another fold, if there is one."""
        for other in self._folder.parent.parent.glob(f"*/{self._folder.name}/{self._path(digest).name}"):
            with suppress(OSError):  # some file systems have no links
                if _holds(other, digest):
                    link.hardlink_to(other)
                    return True
        return False


def _holds(path: Path, digest: str) -> bool:
    try:
        return digest_of(TensorFile(path).groups()[_GROUP]) == digest
    except (OSError, ValueError, KeyError, UnreadableArrayError):
        return False
