"""A working directory of its own for a trial, a fork or a dry run, in which it still finds the user's files.

The overlay has a link for each entry of the real directory. Just before Python writes to a linked file, or into a
linked folder, the link becomes a copy. At the end the links go, and what the script has written stays.
"""

import functools
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

_EAGER_ENTRIES = 2000  # TensorFlow and HDF5 write without telling Python, so small folders are made at once
_EAGER_SUFFIXES = (".h5", ".hdf5")
_EAGER_BYTES = 200_000_000
_CHANGING = {"os.mkdir": 1, "os.remove": 1, "os.rmdir": 1, "os.rename": 2, "os.truncate": 1, "shutil.rmtree": 1}

_roots: list[Path] = []


@contextmanager
def overlay(root: Path, real: Path, hidden: Path) -> Iterator[None]:
    """Make `root` look like the folder `real` during the block. Folders that hold `hidden` are only linked."""
    _install_hook()
    root.mkdir(exist_ok=True)
    copies = _link(root, real, hidden)
    _roots.append(root)
    try:
        yield
    finally:
        _roots.remove(root)
        _tidy(root, copies)


def _link(root: Path, real: Path, hidden: Path) -> dict[Path, int]:
    """Fill the overlay, nearest folders first. Returns the files that were copied, with their times."""
    copies, queue, room = {}, [(root, real)], _EAGER_ENTRIES
    for folder, source in queue:
        for entry in source.iterdir():
            own = folder / entry.name
            with suppress(OSError):
                size = len([*entry.iterdir()]) if entry.is_dir() else 0
                is_plain = not (entry.name.startswith(".") or hidden.is_relative_to(entry) or entry.name == "runs")
                if entry.is_dir() and ((own.is_dir() and not own.is_symlink()) or (is_plain and size <= room)):
                    own.unlink() if own.is_symlink() else None
                    own.mkdir(exist_ok=True)
                    room -= size + 1
                    queue += [(own, entry)] * (not hidden.is_relative_to(entry))
                elif entry.suffix in _EAGER_SUFFIXES and entry.stat().st_size < _EAGER_BYTES and not own.exists():
                    copies[own] = Path(shutil.copy2(entry, own)).stat().st_mtime_ns
                else:
                    own.symlink_to(entry)
    return copies


def _tidy(root: Path, copies: dict[Path, int]) -> None:
    for parent, folders, files in os.walk(root, topdown=False):
        for path in (Path(parent, name) for name in (*folders, *files)):
            if path.is_symlink() or (path in copies and copies[path] == path.stat().st_mtime_ns):
                path.unlink()
        with suppress(OSError):
            Path(parent).rmdir()


@functools.cache
def _install_hook() -> None:
    sys.addaudithook(_audit)


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if not _roots:
        return
    if event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR):
        _own(arguments[0], "new" if arguments[2] & os.O_TRUNC else "copy")
    elif event in _CHANGING:
        for path in arguments[: _CHANGING[event]]:
            _own(path, "copy" if event in ("os.truncate", "shutil.rmtree") else "link")


def _own(given: object, last: str) -> None:
    """Replace the links on the way to a path. The file itself becomes a `copy`, is `new`, or stays a `link`."""
    if not isinstance(given, str | bytes | os.PathLike):
        return
    path, root = Path(os.path.normpath(Path(os.fsdecode(given)).absolute())), _roots[-1]
    if not path.is_relative_to(root):
        return
    for each in (*reversed(path.parents), *([path] if last != "link" else [])):
        if each.is_relative_to(root) and each.is_symlink():
            target = each.resolve()
            each.unlink()
            if target.is_dir():
                each.mkdir()
                for entry in target.iterdir():
                    (each / entry.name).symlink_to(entry)
            elif last == "copy" and target.exists():
                shutil.copyfile(target, each)
