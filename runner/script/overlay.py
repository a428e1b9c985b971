"""A working directory of its own for a trial, a fork or a dry run, in which it still finds the user's files.

The overlay has a link for each entry of the real directory. Just before Python writes to a linked file, or into a
linked folder, the link becomes a copy. At the end the links go, and what the script has written stays.
"""

import functools
import itertools
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

# TensorFlow and HDF5 write without telling Python, so small folders and small files of weights are copied at once.
_SMALL_FOLDER = 500  # entries, at any depth
_COPIED_BYTES = 200_000_000  # in all
_CHANGING = {"os.mkdir": 1, "os.remove": 1, "os.rmdir": 1, "os.rename": 2, "os.truncate": 1, "shutil.rmtree": 1}

_active: "list[_Overlay]" = []


@contextmanager
def overlay(root: Path, real: Path, working: Path) -> Iterator[None]:
    """Make `root` look like the folder `real` during the block. `working` is that folder, or one inside it."""
    _install_hook()
    own = _Overlay(root)
    for folder in reversed([working, *working.parents]):
        if folder.is_relative_to(real):
            own.fill(root / folder.relative_to(real), folder, keeps_linked=working)
    _active.append(own)
    try:
        yield
    finally:
        _active.remove(own)
        own.tidy()


class _Overlay:
    def __init__(self, root: Path) -> None:
        self.root, self._room = root, _COPIED_BYTES
        self._copies: dict[Path, int] = {}  # with the times at which they were last changed

    def fill(self, folder: Path, source: Path, keeps_linked: Path | None = None) -> None:
        """Give a folder the entries of `source`, at any depth unless it `keeps_linked` the large ones.

        A folder is never linked from inside a copied one, since a walk through that would pass it over.
        """
        if folder.is_symlink():
            folder.unlink()
        folder.mkdir(exist_ok=True)
        for entry in source.iterdir():
            own = folder / entry.name
            with suppress(OSError):  # it is there from before a resume, or can't be read
                if entry.is_dir() and self._is_copied(entry, own, keeps_linked):
                    self.fill(own, entry)
                elif entry.suffix in (".h5", ".hdf5") and entry.stat().st_size < self._room and not own.exists():
                    self._room -= entry.stat().st_size
                    self._copies[own] = Path(shutil.copy2(entry, own)).stat().st_mtime_ns
                else:
                    own.symlink_to(entry)

    def _is_copied(self, entry: Path, own: Path, keeps_linked: Path | None) -> bool:
        if keeps_linked is None:
            return not (entry.is_symlink() or self.root.is_relative_to(entry))
        if keeps_linked.is_relative_to(entry) or entry.name.startswith("."):
            return False
        is_small = not any(itertools.islice(entry.rglob("*"), _SMALL_FOLDER, None))
        return (own.is_dir() and not own.is_symlink()) or (is_small and not self.root.is_relative_to(entry))

    def take(self, path: Path, last: Literal["copy", "new", "link"]) -> None:
        """Replace the links on the way to a path. The file itself becomes a `copy`, is `new`, or stays a `link`."""
        for each in (*reversed(path.parents), *([path] if last != "link" else [])):
            if each.is_relative_to(self.root) and each.is_symlink():
                target = each.resolve()
                each.unlink()
                if target.is_dir():
                    self.fill(each, target)
                elif last == "copy" and target.exists():
                    shutil.copyfile(target, each)

    def tidy(self) -> None:
        """Delete all that the script hasn't written."""
        for parent, folders, files in os.walk(self.root, topdown=False):
            for path in (Path(parent, name) for name in (*folders, *files)):
                with suppress(OSError):
                    if path.is_symlink() or self._copies.get(path) == path.stat().st_mtime_ns:
                        path.unlink()
            with suppress(OSError):
                Path(parent).rmdir()


@functools.cache
def _install_hook() -> None:
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if not _active:
        return
    if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
        for path in _paths(arguments[:1]):
            _active[-1].take(path, "new" if arguments[2] & os.O_TRUNC else "copy")
    elif event in _CHANGING:
        for path in _paths(arguments[: _CHANGING[event]]):
            if not (event == "os.mkdir" and path.exists()):
                _active[-1].take(path, "copy" if event in ("os.truncate", "shutil.rmtree") else "link")


def _paths(given: tuple[object, ...]) -> list[Path]:
    named = (Path(os.fsdecode(each)) for each in given if isinstance(each, str | bytes | os.PathLike))
    return [Path(os.path.normpath(each.absolute())) for each in named]
