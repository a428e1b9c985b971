"""Copying the folder at a URL to this machine: all of it to train on, or as little as a command needs."""

import atexit
import json
import os
import re
import shutil
import tempfile
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Literal

from runner.aliases import Note
from runner.errors import UsageError
from runner.mirror import link
from runner.mirror.lease import read_holder
from runner.mirror.store import OWN, Entry, Manifest, Store, StoreError, staged
from runner.rundir import urls
from runner.rundir.atomic import PARTIAL, delete, explaining_write_errors, file_digest
from runner.rundir.checkpoints import FILE, needed_steps
from runner.rundir.folder import RunFolder
from runner.rundir.lock import is_lock_file, mark_held_elsewhere

Part = Literal["all", "header", "name"]  # how much of a file is wanted
Wanted = Callable[[str], Part | None]

_TRIES = 5
_MOST_HEADER = 100_000_000
_UNREAD = re.compile(r"(^|/)(tensorboard|mlflow|files|callbacks)/")  # by any command but `resume`


class Download:
    """Keeps `folder` like the one at the store, as far as it is wanted."""

    def __init__(self, store: Store, folder: Path, warn: Note) -> None:
        self._store, self._folder, self._warn = store, folder, warn
        self._have: dict[str, tuple[Entry, Part]] = {}

    def update(self, wanted: Wanted = lambda name: "all") -> Manifest:
        """Fetch what has changed. If a writer moves on meanwhile, so does this."""
        manifest = self._manifest()
        for _ in range(_TRIES):
            if not (faulty := self._fetch(manifest, wanted)):
                return manifest
            manifest, tried = self._manifest(), manifest
            if manifest == tried:
                break
        else:
            raise StoreError(f"{self._store.url} changes faster than it can be fetched. Pause its run first.")
        # They are left to the checks and the repairs that a folder on a disk gets.
        self._warn(f"In {self._store.url}, these are missing or not as they were sent: {', '.join(faulty[:5])}.")
        return manifest

    def _manifest(self) -> Manifest:
        """A folder that was copied there by other means has none, and neither has a folder of mirrors."""
        if not (manifest := self._store.read_manifest()):
            listed = {name: each for name, each in self._store.listing().items() if OWN not in name.split("/")}
            files = {name: Entry(each["size"], "", zlib.crc32(str(each).encode())) for name, each in listed.items()}
            manifest = Manifest(files={name: each for name, each in files.items() if not name.endswith("/")})
        if outside := next((name for name in (*manifest.files, *manifest.folders) if not _is_inside(name)), None):
            raise UsageError(f"{self._store.url} names a file outside its folder, {outside!r}, so it isn't fetched.")
        # Those would claim a lock or a mirror on this machine.
        manifest.files = {name: each for name, each in manifest.files.items() if not _is_local_only(name)}
        return manifest

    def _fetch(self, manifest: Manifest, wanted: Wanted) -> list[str]:
        faulty = []
        with explaining_write_errors(self._folder):
            for name in self._have.keys() - manifest.files.keys():
                del self._have[name]
                delete((self._folder / name).parent if name.endswith(f"/{FILE}") else self._folder / name)
            for name in manifest.folders:
                (self._folder / name).mkdir(parents=True, exist_ok=True)
            for name, entry in manifest.files.items():
                had, had_part = self._have.get(name, (None, None))
                is_current = had == entry and had.modified_ns == entry.modified_ns
                if (part := wanted(name)) and not (is_current and had_part in ("all", part)):
                    if self._fetch_file(name, entry, part):
                        self._have[name] = entry, part
                    else:
                        faulty.append(name)
        return faulty

    def _fetch_file(self, name: str, entry: Entry, part: Part) -> bool:
        file = self._folder / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.unlink(missing_ok=True)  # a loaded model may still read it
        if part != "all":
            with suppress(FileNotFoundError):
                length = int.from_bytes(self._store.read(name, 8), "little") if part == "header" else 0
                file.write_bytes(self._store.read(name, 8 + min(length, _MOST_HEADER)) if length else b"")
            return file.exists()
        for source in (name, staged(entry), name) if entry.sha256 else (name,):  # it may be moved in between
            with suppress(FileNotFoundError):
                self._store.download(source, file)
                if not entry.sha256:
                    return True
                if file_digest(file) == entry.sha256:
                    if entry.modified_ns > 0:
                        os.utime(file, ns=(entry.modified_ns, entry.modified_ns))  # so that it isn't read again
                    return True
        if name.endswith(f"/{FILE}") and not file.exists():
            file.parent.rmdir()
        return False


class RemoteRun:
    """The run, the sweep or the folder of them at `url`, in a temporary folder that lasts as long as this process."""

    def __init__(self, url: str, warn: Note) -> None:
        self._store, scratch = Store(url), Path(tempfile.mkdtemp(prefix="runner-")).resolve()
        atexit.register(shutil.rmtree, scratch, ignore_errors=True)
        self.path = scratch / "run"
        self._download = Download(self._store, self.path, warn)
        urls.remember(self.path, url)

    def fetch_results(self, with_media: bool = False) -> Path:
        """Fetch what `stats` and `diff` read, which is no weights, and return the folder."""
        manifest = self._download.update(lambda name: _for_results(name, with_media))
        if not manifest.files:
            raise UsageError(f"There is no run at {self._store.url}.")
        newest = {str(PurePosixPath(name).parent.parent): name for name in sorted(manifest.files) if _is_state(name)}
        headers = set(newest.values())
        manifest = self._download.update(lambda name: "header" if name in headers else _for_results(name, with_media))
        self._show_liveness(manifest)
        return self.path

    def fetch_model(self, checkpoint: str | int) -> Path:
        """Fetch what using the model at this choice of checkpoint needs too, and return the folder."""
        top = RunFolder(self.fetch_results())
        spare = set()
        for run in (top, *top.inner()):
            needed = needed_steps(run.checkpoints.newest_state()) | {
                int(checkpoint) if str(checkpoint).isdecimal() else 0
            }
            spare |= {run.checkpoints.path(step) / FILE for step in set(run.checkpoints.steps()) - needed}
        self._download.update(lambda name: None if _UNREAD.search(name) or self.path / name in spare else "all")
        return self.path

    def fetch_all(self) -> Path:
        """Fetch every file, and return the folder."""
        if not self._download.update().files:
            raise UsageError(f"There is no run at {self._store.url}.")
        return self.path

    def _show_liveness(self, manifest: Manifest) -> None:
        """A run that says that it is running has crashed, unless its writer still renews the lease."""
        top = RunFolder(self.path)
        if manifest.run:
            holder = read_holder(self._store)[1]
            for name in filter(_is_inside, manifest.held):
                mark_held_elsewhere(self.path / name, bool(holder and holder.is_alive()))
            return
        for folder in (each for each in top.path.iterdir() if _says_running(each)):  # mirrors side by side
            holder = read_holder(Store(f"{self._store.url}/{folder.name}"))[1]
            mark_held_elsewhere(folder, bool(holder and holder.is_alive()))


def _says_running(folder: Path) -> bool:
    with suppress(OSError, ValueError, KeyError, TypeError):
        return bool(json.loads((folder / "run.json").read_bytes())["status"] == "running")
    return False


def _for_results(name: str, with_media: bool) -> Part | None:
    if _is_state(name):
        return "name"
    is_text = name.endswith((".json", ".jsonl", ".yaml", ".py")) and "source/model/" not in name
    is_media = "media" in name.split("/")[:-1]
    return "all" if not _UNREAD.search(name) and (with_media if is_media else is_text) else None


def _is_state(name: str) -> bool:
    return bool(re.search(rf"(^|/)checkpoints/step-\d+/{FILE}$", name))


def _is_inside(name: str) -> bool:
    return not (name.startswith("/") or ".." in name.split("/") or "\0" in name or not name)


def _is_local_only(name: str) -> bool:
    return any(is_lock_file(part) or part == link.FILE or part.endswith(PARTIAL) for part in name.split("/"))
