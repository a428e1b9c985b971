"""metrics.jsonl: one JSON object a line, told apart by `kind`."""

import json
import os
from pathlib import Path

from runner.aliases import JsonObject
from runner.rundir.atomic import explaining_write_errors, strict_json


class MetricsLog:
    """The append-only log at `path`. A checkpoint stores its length, so that a resume can drop later lines."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def length(self) -> int:
        """Return the log's length in bytes."""
        return self.path.stat().st_size if self.path.exists() else 0

    def append(self, kind: str, record: JsonObject) -> None:
        """Add `record` as one line of this `kind`: validation, training or event."""
        with explaining_write_errors(self.path), self.path.open("ab") as file:
            file.write(f"{strict_json({'kind': kind} | record)}\n".encode())

    def cut_back(self, length: int) -> None:
        """Truncate the log to the complete lines within its first `length` bytes."""
        with explaining_write_errors(self.path):
            self.path.touch()
            kept = self.path.read_bytes()[:length]
            os.truncate(self.path, kept.rfind(b"\n") + 1)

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
        return records
