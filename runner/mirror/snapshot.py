"""Holding a folder's files still while a run goes on writing, in a state from which it resumes.

The order of reading does that: a record before the files that it speaks of, and a checkpoint before the logs whose
lengths it holds.
"""

import os
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from runner.mirror import link
from runner.mirror.store import Entry
from runner.rundir.atomic import PARTIAL
from runner.rundir.folder import STARTING, RunFolder
from runner.rundir.lock import OWNER_FILE, is_lock_file
from runner.rundir.sweep_folder import SweepFolder

SET_ASIDE = ".set-aside"
FETCHING = f".fetch{PARTIAL}"
_FIRST = ("run.json", "run.json.bak", "sweep.json", "trials.json", "journal.log", "results.json", "checkpoints")
_THEN = ("metrics.jsonl",)  # before the media that it names
_TRIES = 20
_TICK_NS = 2 * 10**9  # some file systems give two writes within this the same time


def has_begun(folder: Path) -> bool:
    """Whether there is anything to keep. The folder of a script that fails before it trains is deleted again."""
    run = RunFolder(folder)
    is_run = run.holds_run() and (not run.runs_script() or bool(run.stages()))
    return (is_run or SweepFolder(folder).holds_sweep()) and not (folder / FETCHING).exists()


def changed_files(folder: Path, known: Mapping[str, Entry]) -> dict[str, int]:
    """Return the size of each file that is new, changed or gone."""
    found: dict[str, os.stat_result] = {}
    for parent, folders, files in os.walk(folder):
        folders[:] = filter(_is_kept, folders)
        for file in (Path(parent, name) for name in filter(_is_kept, files)):
            with suppress(FileNotFoundError):
                found |= {} if file.is_symlink() else {file.relative_to(folder).as_posix(): file.stat()}
    changed = {name: each.st_size for name, each in found.items() if not _is_same(each, known.get(name))}
    return changed | dict.fromkeys(known.keys() - found.keys(), 0)


@dataclass(frozen=True)
class Copy:
    """A file as it was."""

    path: Path
    modified_ns: int  # 0 if that is too recent to tell a later change by


class FolderSnapshot:
    """The files of `folder` by their relative names: the `known` entry of an unchanged one, or a copy in `scratch`."""

    def __init__(self, folder: Path, known: Mapping[str, Entry], scratch: Path) -> None:
        self._folder, self._known, self._scratch, self._count = folder, known, scratch, 0
        before = {each.path for each in RunFolder(folder).inner()}
        found = self._read(folder)
        # The journal or the record may have been read too early to know of these.
        late = tuple(f"{self._name(each.path)}/" for each in RunFolder(folder).inner() if each.path not in before)
        found = {name: each for name, each in found.items() if not name.startswith(late)}
        self.files = {name: each for name, each in found.items() if each}
        self.folders = [name.rstrip("/") for name in found if name.endswith("/")]
        self.held = [str(Path(name).parent) for name in found if name.endswith(OWNER_FILE)]

    def _read(self, folder: Path) -> dict[str, Entry | Copy | None]:
        """Read a folder again if a file went meanwhile, as a pruned checkpoint does, or if its record changed."""
        for _ in range(_TRIES):
            with suppress(FileNotFoundError):
                record = _stamp(folder / "run.json")
                found = dict(self._entries(folder))
                if _stamp(folder / "run.json") == record:
                    return found or {f"{self._name(folder)}/": None}
            if not folder.exists():
                break
        raise FileNotFoundError(f"{folder} changes too fast to be read.")

    def _entries(self, folder: Path) -> Iterator[tuple[str, Entry | Copy | None]]:
        names, order = {path.name for path in folder.iterdir()}, (*_FIRST, *_THEN)
        if STARTING in names and "run.json" not in names:
            return
        if OWNER_FILE in names:
            yield self._name(folder / OWNER_FILE), None
        # These are looked for in any case, since the list of names is older than the record.
        for path in (folder / name for name in (*order, *sorted(filter(_is_kept, names - {*order})))):
            if path.is_symlink() or (path.name in order and not path.exists()):
                continue
            if path.is_dir():
                yield from self._read(path).items()
            elif path.is_file() or not path.exists():
                yield self._name(path), self._hold(path)

    def _hold(self, file: Path) -> Entry | Copy:
        stat, known = file.stat(), self._known.get(self._name(file))
        if known and _is_same(stat, known):
            return known
        self._count += 1
        copy = self._scratch / str(self._count)
        if file.suffix == ".safetensors" and "checkpoints" in file.parts:  # never written in place
            with suppress(OSError):  # some file systems have no links
                copy.hardlink_to(file)
                return Copy(copy, copy.stat().st_mtime_ns)
        shutil.copyfile(file, copy)
        return Copy(copy, stat.st_mtime_ns if time.time_ns() - stat.st_mtime_ns > _TICK_NS else 0)

    def _name(self, path: Path) -> str:
        return path.relative_to(self._folder).as_posix()


def _is_kept(name: str) -> bool:
    is_ours = is_lock_file(name) or name in (link.FILE, SET_ASIDE, "__pycache__") or name.startswith("journal.lock")
    return not (is_ours or name.endswith(PARTIAL))


def _is_same(stat: os.stat_result, entry: Entry | None) -> bool:
    return entry is not None and (stat.st_size, stat.st_mtime_ns) == (entry.size, entry.modified_ns)


def _stamp(file: Path) -> tuple[int, int] | None:
    with suppress(FileNotFoundError):
        stat = file.stat()
        return stat.st_ino, stat.st_mtime_ns
    return None
