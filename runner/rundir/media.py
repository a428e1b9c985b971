"""Pictures, texts and histograms that hooks have logged: a file each in media/, and a line each in metrics.jsonl.

The log is the index, so cutting it back on a resume also forgets the files of the steps that are repeated.
"""

import hashlib
import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, TypedDict

from runner.aliases import JsonObject
from runner.rundir.atomic import delete, write_atomically
from runner.rundir.folder import RunFolder

MediaType = Literal["image", "text", "histogram"]

FOLDER = "media"
_SUFFIXES: dict[MediaType, str] = {"image": ".png", "text": ".txt", "histogram": ".json"}


class Histogram(TypedDict):
    """Counts between edges, with the moments of the finite values."""

    edges: list[float]  # one more than there are counts
    counts: list[int]
    mean: float
    std: float
    non_finite: int


@dataclass(frozen=True)
class Media:
    """One logged value, as the content of its file: a PNG, UTF-8 text, or a histogram as JSON."""

    type: MediaType
    name: str
    step: int
    content: bytes

    @property
    def text(self) -> str:
        """The content of a text."""
        return self.content.decode(errors="replace")

    @property
    def histogram(self) -> Histogram:
        """The content of a histogram."""
        histogram: Histogram = json.loads(self.content)
        return histogram

    @property
    def file(self) -> str:
        """Its path in the run's folder. The name, which may be any text, has no part in that but through a hash."""
        digest = hashlib.sha256(self.name.encode(errors="replace") + b"\0" + self.content).hexdigest()
        return f"{FOLDER}/{self.step:08d}-{digest[:16]}{_SUFFIXES[self.type]}"


class MediaStore:
    """The media of one run."""

    def __init__(self, run: RunFolder) -> None:
        self._log, self._guard, self._folder = run.log, run.guard, run.path / FOLDER

    def add(self, media: Media) -> bool:
        """Store a value. Returns False if that very value is there already, as when a resume logs it again."""
        file = self._folder / Path(media.file).name
        if file.exists():
            return False
        with self._guard.writing(file):
            self._folder.mkdir(exist_ok=True)
            write_atomically(file, media.content)
        self._log.append("media", {"step": media.step, "type": media.type, "name": media.name, "file": media.file})
        return True

    def records(self) -> list[JsonObject]:
        """Return the log's lines about media, oldest first."""
        return self._log.read().get("media", []) if self._folder.is_dir() else []

    def load(self, record: JsonObject) -> Media | None:
        """Return the value that a line of the log lists, or None if its file is missing or has changed."""
        with suppress(OSError, KeyError, TypeError):
            content = (self._folder / Path(record["file"]).name).read_bytes()
            media = Media(record["type"], str(record["name"]), record["step"], content)
            return media if media.file == record["file"] else None
        return None

    def remove_unlisted(self) -> None:
        """Delete the files of steps that the log no longer has. Any that `add` didn't name are left alone."""
        listed = {Path(str(record.get("file"))).name for record in self.records()}
        for file in self._folder.glob(f"{'[0-9]' * 8}*-{'[0-9a-f]' * 16}.*"):
            if file.name not in listed:
                delete(file)
