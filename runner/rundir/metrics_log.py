"""metrics.jsonl: one JSON object a line, told apart by `kind`."""

import json
import os
import warnings
from contextlib import suppress
from pathlib import Path

from runner import secrets
from runner.aliases import JsonObject, Note
from runner.rundir.atomic import strict_json, sync
from runner.rundir.guard import FolderGuard
from runner.rundir.migration import upgrade_event


class MetricsLog:
    """The append-only log at `path`. A checkpoint stores its length, so that a resume can drop later lines.

    If lines are lost, an event padded with spaces takes their place, so that the stored lengths stay right.
    """

    def __init__(self, path: Path, guard: FolderGuard) -> None:
        self.path, self._guard = path, guard
        self._length = 0
        self._warn: Note = warnings.warn

    def open(self, length: int, warn: Note) -> None:
        """Begin to write after the first `length` bytes. `warn` is told whenever lines turn out to be lost."""
        self._warn = warn
        self.cut_back(length)

    def length(self) -> int:
        """Return the length in bytes of all that has been written."""
        if self._size() < self._length:  # deleted or emptied meanwhile
            self.cut_back(self._length)
        return self._length

    def append(self, kind: str, record: JsonObject) -> None:
        """Add `record` as one line of this `kind`: validation, training or event."""
        self.length()
        record = secrets.hide(record) if kind in ("event", "divergence") else record
        with self._guard.writing(self.path), self.path.open("ab") as file:
            file.write(f"{strict_json({'kind': kind} | record)}\n".encode())
            self._length = file.tell()

    def sync(self) -> None:
        """Wait until the log is on the disk."""
        with self._guard.writing(self.path), suppress(FileNotFoundError):  # the next `append` reports the loss
            sync(self.path)

    def cut_back(self, length: int) -> None:
        """Make the log `length` bytes long: drop the lines beyond that, or mark the gap if it is shorter."""
        with self._guard.writing(self.path):
            self.path.touch()
            content = self.path.read_bytes()[:length]
            kept = content.rfind(b"\n") + 1
            os.truncate(self.path, kept)
            if content[kept:].strip() or len(content) < length:
                self._mark_gap(length - kept)
            elif kept < length:  # a gap that was too short for its event
                self._pad(b" " * (length - kept))
        self._length = length

    def read(self) -> dict[str, list[JsonObject]]:
        """Return the records of each kind, oldest first. An incomplete line is skipped."""
        records: dict[str, list[JsonObject]] = {"validation": [], "training": [], "event": []}
        lines = self.path.read_text(errors="replace").split("\n") if self.path.exists() else []
        for line in lines:
            try:
                record = json.loads(line)
            except ValueError:
                continue
            if isinstance(record, dict) and isinstance(record.get("step"), int):
                records.setdefault(str(record.pop("kind", "")), []).append(record)
        for event in records["event"]:
            upgrade_event(event)
        return records

    def _size(self) -> int:
        try:
            return self.path.stat().st_size
        except OSError:
            return 0

    def _mark_gap(self, size: int) -> None:
        step = max((record["step"] for records in self.read().values() for record in records), default=0)
        event = strict_json({"kind": "event", "step": step, "hook": None, "text": "the log lost lines here"}).encode()
        self._pad(event.ljust(size - 1) + b"\n" if len(event) < size else b" " * size)
        lost = f"after step {step:,}" if step else "from the start"
        self._warn(f"{self.path} has lost lines: the history {lost} until now is gone. Training is not affected.")

    def _pad(self, filler: bytes) -> None:
        with self.path.open("ab") as file:
            file.write(filler)
