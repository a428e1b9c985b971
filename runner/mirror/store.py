"""The files at a URL, through fsspec.

A mirror has each file under its own name, so it is an ordinary run folder. What counts, though, is its manifest, which
is replaced in one step. A file that replaces another waits in `.mirror/` until the manifest names it.
"""

import hashlib
import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from runner.errors import RunnerError, UsageError, first_lines
from runner.extras import require_extra
from runner.validation import from_json

OWN = ".mirror"
_EXTRAS = {"s3": "s3", "s3a": "s3", "gs": "gcs", "gcs": "gcs"}
_PART_BYTES = 16 * 2**20  # s3fs has ten parts in memory, and reports progress by the part


class StoreError(RunnerError):
    """A store is down, or refuses a request."""


@dataclass(frozen=True)
class Entry:
    """One version of a file. While its size and its time stay the same, it isn't read again."""

    size: int
    sha256: str  # empty in a folder that has no manifest
    modified_ns: int = field(default=0, compare=False)


@dataclass
class Manifest:
    """A state of the folder from which it resumes."""

    run: str = ""  # tells this run from any other
    number: int = 0  # of the lease under which it was written
    files: dict[str, Entry] = field(default_factory=dict)
    folders: list[str] = field(default_factory=list)  # the empty ones
    held: list[str] = field(default_factory=list)  # the folders in which a process was at work
    mode: int = 0o777  # of the folder


def staged(entry: Entry) -> str:
    """Return the name under which a file waits to replace another."""
    return f"{OWN}/file-{entry.sha256}"


def check_url(url: str) -> None:
    """Refuse a URL with a secret in it, which would be stored with the command, and one whose extra is missing."""
    if re.search(r"://[^/@]*:[^/]*@|\?", url):
        raise UsageError("A run's URL can't hold a password or a query. Give credentials to the store's own library.")
    for protocol in re.findall(r"(\w+)://", url):
        if protocol in _EXTRAS:
            require_extra(_EXTRAS[protocol], f"A URL with {protocol}://")


class Store:
    """The files under `url`, by their relative names. A missing one is a `FileNotFoundError`."""

    def __init__(self, url: str, on_progress: Callable[[], None] = lambda: None) -> None:
        check_url(url)
        self.url, self._on_progress = url.rstrip("/"), on_progress

    @cached_property
    def _opened(self) -> tuple[Any, str]:
        """Not in the constructor, since some stores connect at once."""
        import fsspec

        try:
            fs, root = fsspec.url_to_fs(self.url, use_listings_cache=False)
        except (ValueError, ImportError) as error:
            raise UsageError(f"Can't open {self.url}: {first_lines(error).rstrip('.')}.") from error
        return fs, str(root).rstrip("/")

    @property
    def _fs(self) -> Any:
        return self._opened[0]

    @property
    def local(self) -> Path | None:
        """The folder, if it is one of this machine's."""
        return Path(self._opened[1]) if "local" in self._fs.protocol else None

    def listing(self, folder: str = "") -> dict[str, Any]:
        """Return fsspec's facts of each file at any depth."""
        with suppress(FileNotFoundError), self._asking():
            found = self._fs.find(self._path(folder), detail=True)
            return {
                name.removeprefix(f"{self._opened[1]}/"): each for name, each in found.items() if each["type"] == "file"
            }
        return {}

    def has(self, name: str) -> bool:
        """Return whether there is such a file."""
        with self._asking():
            return bool(self._fs.exists(self._path(name)))

    def numbers(self) -> dict[str, list[int]]:
        """Return the numbers of each `lease` and each `manifest`, in rising order."""
        names = [name.removeprefix(f"{OWN}/").partition("-") for name in self.listing(OWN)]
        return {
            kind: sorted(int(number) for start, _, number in names if start == kind and number.isdecimal())
            for kind in ("lease", "manifest")
        }

    def read_manifest(self) -> Manifest | None:
        """Return the newest manifest, or None if there is none."""
        for _ in range(3):  # a new writer deletes the one before its own
            if not (numbers := self.numbers()["manifest"]):
                break
            name = f"{OWN}/manifest-{numbers[-1]}"
            try:
                return from_json(Manifest, json.loads(self.read(name)))
            except FileNotFoundError:
                continue
            except ValueError as error:
                fix = "A copy of the other files is an ordinary run folder"
                raise UsageError(f"{self.url}/{name} is damaged ({error}). {fix}.") from error
        return None

    def write_manifest(self, manifest: Manifest) -> None:
        """Make this the mirror's state. A writer that has lost its lease can only replace one that no longer counts."""
        self.write(f"{OWN}/manifest-{manifest.number}", json.dumps(asdict(manifest)).encode())

    def read(self, name: str, size: int | None = None) -> bytes:
        """Return a file's content, or its first `size` bytes."""
        with self._asking():
            return bytes(self._fs.cat_file(self._path(name), **({"start": 0, "end": size} if size else {})))

    def download(self, name: str, file: Path) -> None:
        """Copy a file to this machine."""
        with self._asking():
            self._fs.get_file(self._path(name), str(file))

    def write(self, name: str, content: bytes) -> None:
        """Write or replace a file in one step."""
        with self._replacing(name) as path:
            self._fs.pipe_file(path, content)

    def upload(self, file: Path, name: str) -> None:
        """Do the same with the content of a file."""
        from fsspec.callbacks import Callback

        callback = Callback(hooks={"progress": lambda *_, **__: self._on_progress()})
        parts = {"chunksize": max(_PART_BYTES, file.stat().st_size // 9000)} if "s3" in self._fs.protocol else {}
        with self._replacing(name) as path:
            self._fs.put_file(str(file), path, callback=callback, **parts)

    def copy(self, source: str, name: str) -> None:
        """Copy a file within the store."""
        with self._replacing(name) as path:
            self._fs.cp_file(self._path(source), path)

    def create(self, name: str, content: bytes) -> None:
        """Write a file unless there is one, by a conditional put. Raises `FileExistsError` if there is."""
        with self._asking():
            self._make_parent(name)
            if self.local:  # for which fsspec would look first, and then write
                with (self.local / name).open("xb") as file:
                    file.write(content)
            else:
                self._fs.pipe_file(self._path(name), content, mode="create")

    def delete(self, name: str) -> None:
        """Delete a file if it exists, and a checkpoint's folder with it."""
        with suppress(FileNotFoundError), self._asking():
            self._fs.rm_file(self._path(name))
            if not self._fs.async_impl and not name.startswith(OWN) and "/" in name:
                with suppress(OSError):
                    self._fs.rmdir(self._path(name).rpartition("/")[0])

    def _path(self, name: str) -> str:
        return f"{self._opened[1]}/{name}".rstrip("/")

    def _make_parent(self, name: str) -> None:
        if not self._fs.async_impl:  # an object store has no folders, and would make a misspelt bucket
            self._fs.makedirs(self._path(name).rpartition("/")[0], exist_ok=True)

    @contextmanager
    def _replacing(self, name: str) -> Iterator[str]:
        """Yield the path to write to. An object appears whole, and a file system needs a rename for that."""
        temporary = f"{OWN}/partial-{hashlib.sha256(name.encode(errors='replace')).hexdigest()[:16]}"
        with self._asking():
            self._make_parent(name)
            self._make_parent(temporary)
            yield self._path(name if self._fs.async_impl else temporary)
            if not self._fs.async_impl:
                self._fs.mv(self._path(temporary), self._path(name))
        self._on_progress()

    @contextmanager
    def _asking(self) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, FileExistsError, RunnerError):
            raise
        except Exception as error:  # each store's library has errors of its own
            raise StoreError(f"Can't reach {self.url}: {first_lines(error).rstrip('.')}.") from error
