"""Writing a folder to its mirror, so that the mirror resumes whenever the writer dies."""

import itertools
import json
import re
import shutil
import stat
import uuid
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from runner import secrets
from runner.aliases import Note
from runner.errors import UsageError
from runner.mirror import link
from runner.mirror.fetch import Download
from runner.mirror.lease import Lease
from runner.mirror.snapshot import FETCHING, SET_ASIDE, Copy, FolderSnapshot, has_begun
from runner.mirror.store import OWN, Entry, Manifest, Store, staged
from runner.rundir import privacy, tensor_file
from runner.rundir.atomic import PARTIAL, delete, explaining_write_errors, file_digest
from runner.rundir.checkpoints import FILE, needed_steps
from runner.rundir.folder import RunFolder
from runner.rundir.lock import is_held

_SCRATCH = f".mirror{PARTIAL}"
_CHECKPOINT = re.compile(rf"((?:.*/)?)checkpoints/step-(\d+)/{FILE}")
_LEFTOVER = re.compile(rf"(^|/)(checkpoints/|tensorboard/events\.)|^{re.escape(OWN)}/")  # of a killed writer


class Writer:
    """The one writer of the mirror at `store`, for the run or the sweep in `folder`."""

    def __init__(self, store: Store, folder: Path, note: Note, warn: Note) -> None:
        self.store, self.folder, self._note, self._warn = store, folder, note, warn
        self.lease: Lease | None = None
        self.manifest = Manifest()  # the mirror's
        self._fresh_id, self._has_linked = uuid.uuid4().hex, False
        self._uploaded: dict[str, Entry] = {}  # since the last manifest, so that a failure repeats no upload
        self._is_tidy = False

    def open(self, may_fetch: bool) -> None:
        """Take the lease, and fetch the run if the mirror has gone on without this folder.

        Raises:
            UsageError: The mirror isn't this folder's to write.
        """
        self._needs_fetch(self.store.read_manifest(), may_fetch)  # before the lease, which would leave a file
        lease = self.lease = Lease(self.store, self._note)
        try:
            found = self.store.read_manifest()  # again, as only now it stands still
            needs_fetch = self._needs_fetch(found, may_fetch)
            self.manifest, self._uploaded, self._is_tidy = found or Manifest(), {}, False
            if needs_fetch:
                self._note(f"Fetching {self.store.url} into {self.folder}.")
                fetch_into(self.store, self.folder, self._warn)
        except BaseException:
            self.lease = None
            with suppress(Exception):
                lease.release()
            raise

    def _needs_fetch(self, found: Manifest | None, may_fetch: bool) -> bool:
        url, own = self.store.url, link.read_link(self.folder)
        if found is None:
            if (names := self.store.listing()) and not any(name.startswith(f"{OWN}/") for name in names):
                fix = "Choose a new or empty URL. To go on with a run that was copied there, add --mirror none"
                raise UsageError(f"{url} isn't empty, and is no mirror. {fix}.")
            return False
        if not has_begun(self.folder):
            if not may_fetch:
                raise UsageError(f"{url} already holds a run. Continue it with --resume, or choose another URL.")
            if own is None and not (self.folder / FETCHING).exists():
                RunFolder(self.folder).require_unused()
            return True
        if own is None or own.run != found.run:
            fix = "To go on with that one, give a new --run-dir. For this one, choose another URL"
            raise UsageError(f"{url} holds another run than {self.folder}. {fix}.")
        if found.number > own.number and not may_fetch:
            raise UsageError(f"The run at {url} has gone on elsewhere, without {self.folder}.")
        return found.number > own.number

    def link(self) -> str:
        """Tie the folder to the mirror, also while the store is down, and return the run's id."""
        own, url = link.read_link(self.folder), self.store.url
        if self._has_linked and own is None:
            raise UsageError(f"{self.folder} was moved or deleted, so {url} is left as it is.")
        is_same_url = own is not None and own.url == secrets.hide(url)
        run = (self.lease and self.manifest.run) or (own.run if own and is_same_url else self._fresh_id)
        if own and self._has_linked and own.run != run and self.lease:
            raise UsageError(f"{self.folder} holds another run by now, so {url} is left as it is.")
        number = self.lease.number if self.lease else own.number if own and is_same_url else 0
        if not own or (own.url_for(self.folder), own.run, own.number) != (url, run, number):
            link.write_link(self.folder, url, run, number)
        self._has_linked = True
        return run

    def send(self) -> None:
        """Send the folder as it is now. Spare checkpoints wait for a call that has no newer one to send."""
        assert self.lease
        scratch, run = self.folder / _SCRATCH, self.link()
        try:
            if self.manifest.number and self.manifest.number not in self.lease.check():  # someone has emptied it
                self.manifest, self._uploaded = Manifest(), {}
            delete(scratch)
            scratch.mkdir()
            snapshot = FolderSnapshot(self.folder, self.manifest.files, scratch)
            if has_begun(self.folder) and {"run.json", "sweep.json"} & snapshot.files.keys() and self.link():
                self._commit(snapshot, run, self.lease)
        except UsageError:
            self.lease = None
            raise
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def _commit(self, snapshot: FolderSnapshot, run: str, lease: Lease) -> None:
        old = self.manifest.files
        wanted = _without_spare(snapshot.files, old)
        files = {name: each if isinstance(each, Entry) else _entry(each) for name, each in wanted.items()}
        files |= _last_checkpoints(old, files)
        mode = stat.S_IMODE(self.folder.stat().st_mode)
        new = Manifest(run, lease.number, files, snapshot.folders, snapshot.held, mode)
        if replace(new, number=self.manifest.number) == self.manifest:
            self.manifest.files = files  # for their times
        else:
            if self.store.local:
                privacy.restrict(self.store.local, [self.folder])
            for name, copy in wanted.items():
                if isinstance(copy, Copy) and files[name] != old.get(name):
                    self._upload(copy.path, staged(files[name]) if name in old else name, files[name], lease)
            # From here on a failure may have left either manifest, so the mirror is opened anew.
            self.lease = None
            self.store.write_manifest(new)
            lease.check()  # a writer that comes after this reads the new manifest
            self.lease, self.manifest, self._uploaded = lease, new, {}
        self._settle(old)

    def _upload(self, file: Path, name: str, entry: Entry, lease: Lease) -> None:
        if self._uploaded.get(name) != entry:
            if not self._uploaded or entry.size > 2**24:
                lease.check()
            self.store.upload(file, name)
            self._uploaded[name] = entry

    def _settle(self, old: dict[str, Entry]) -> None:
        """Give the staged files their own names, and delete what the manifest no longer has."""
        assert self.lease
        files, was_tidy, self._is_tidy = self.manifest.files, self._is_tidy, False
        moved = {name: staged(entry) for name, entry in files.items() if old.get(name, entry) != entry}
        spare = {*moved.values(), *(old.keys() - files.keys())}
        if not was_tidy:  # a kill or a failure has come between a manifest and this
            listed = self.store.listing()
            self.lease.check()  # so that none of these is a later writer's
            moved = {name: staged(entry) for name, entry in files.items() if staged(entry) in listed}
            kept = {*files, f"{OWN}/lease-{self.lease.number}", f"{OWN}/manifest-{self.manifest.number}"}
            spare |= {name for name in listed if _LEFTOVER.search(name) and name not in kept}
        for name, source in moved.items():
            self.store.copy(source, name)
        for name in sorted(spare):
            self.store.delete(name)
        self._is_tidy = True

    @property
    def is_settled(self) -> bool:
        """Whether each of the manifest's files has its own name, and nothing else is left."""
        return self._is_tidy


def fetch_into(store: Store, folder: Path, warn: Note, is_mirror: bool = True) -> None:
    """Make `folder` a copy of the run at the store. Whatever is in it, such as an older state, is set aside."""
    if is_held(folder):
        raise UsageError(f"{folder} is in use by another process.")
    marker = folder / FETCHING
    with explaining_write_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
        _set_aside(folder, warn)
        delete(marker)
        marker.mkdir(mode=0o700)
        manifest = Download(store, marker, warn).update()
        if not ({"run.json", "run.json.bak", "sweep.json"} & manifest.files.keys()):
            delete(marker)
            raise UsageError(f"There is no run at {store.url}.")
        with suppress(OSError):
            folder.chmod(folder.stat().st_mode & (manifest.mode | stat.S_IRWXU))
        for path in list(marker.iterdir()):
            path.rename(folder / path.name)
        if is_mirror:
            link.write_link(folder, store.url, manifest.run, manifest.number)
        marker.rmdir()


def _set_aside(folder: Path, warn: Note) -> None:
    """Move the folder's content rather than itself, since it may be a mounted volume."""
    content = [path for path in folder.iterdir() if path.name != SET_ASIDE and not path.name.endswith(PARTIAL)]
    if content:
        had_run = has_begun(folder)
        (folder / FETCHING).mkdir(exist_ok=True)
        target = next(path for number in itertools.count(1) if not (path := folder / SET_ASIDE / str(number)).exists())
        target.mkdir(parents=True)
        for path in content:
            path.rename(target / path.name)
        if had_run:
            warn(f"The run has gone on elsewhere, so it continues from its mirror. What was here is now in {target}.")


def _entry(copy: Copy) -> Entry:
    return Entry(copy.path.stat().st_size, file_digest(copy.path), copy.modified_ns)


def _checkpoints(names: Iterable[str]) -> dict[str, dict[int, str]]:
    """Return the names of each run's checkpoints by step."""
    found: dict[str, dict[int, str]] = defaultdict(dict)
    for match in filter(None, map(_CHECKPOINT.fullmatch, names)):
        found[match[1]][int(match[2])] = match[0]
    return found


def _without_spare(files: dict[str, Entry | Copy], old: dict[str, Entry]) -> dict[str, Entry | Copy]:
    """Leave out the unsent checkpoints that a run's newest doesn't need, so that they don't hold that one up."""
    spare = set()
    for names in _checkpoints(files).values():
        if isinstance(newest := files[names[max(names)]], Copy) and names[max(names)] not in old:
            with suppress(OSError, ValueError, KeyError, TypeError):
                needed = needed_steps(json.loads(tensor_file.read_metadata(newest.path)["state"]))
                spare |= {name for step, name in names.items() if step not in needed and name not in old}
    return {name: each for name, each in files.items() if name not in spare}


def _last_checkpoints(old: dict[str, Entry], files: dict[str, Entry]) -> dict[str, Entry]:
    """Return the mirror's checkpoints of each run that has lost its own, as in the middle of an `rm -r`."""
    lost = (run for run in _checkpoints(old).keys() - _checkpoints(files).keys() if f"{run}run.json" in files)
    folders = tuple(f"{run}checkpoints/" for run in lost if files[f"{run}run.json"] == old.get(f"{run}run.json"))
    return {name: entry for name, entry in old.items() if name.startswith(folders)}
