"""metrics.jsonl: one JSON object a line, told apart by `kind`."""

import json
import os
from pathlib import Path
from typing import Any

from runner.rundir.atomic import explaining_write_errors, strict_json

Record = dict[str, Any]


class MetricsLog:
    def __init__(self, path: Path) -> None:
        self.path = path

    def length(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0

    def append(self, kind: str, record: Record) -> None:
        with explaining_write_errors(self.path), self.path.open("ab") as file:
            file.write(f"{strict_json({'kind': kind} | record)}\n".encode())

    def cut_back(self, length: int) -> None:
        """Drop what came after a checkpoint. A log that is shorter still loses its torn last line."""
        with explaining_write_errors(self.path):
            self.path.touch()
            kept = self.path.read_bytes()[:length]
            os.truncate(self.path, kept.rfind(b"\n") + 1)

    def read(self) -> dict[str, list[Record]]:
        """The records of each kind, oldest first. A line that isn't whole is passed over."""
        records: dict[str, list[Record]] = {"validation": [], "training": [], "event": []}
        lines = self.path.read_text(errors="replace").split("\n") if self.path.exists() else []
        for line in lines:
            try:
                record = json.loads(line)
            except ValueError:
                continue
            if isinstance(record, dict) and isinstance(record.get("step"), int):
                records.setdefault(str(record.pop("kind", "")), []).append(record)
        return records
