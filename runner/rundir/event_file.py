"""A run's TensorBoard event file, which a resume can cut back while TensorBoard is reading it.

TensorBoard keeps its position in each file, so it would stall on a truncated one. Instead, the events to keep are
copied to a new file with a later name. Each file begins with a restart event, on which TensorBoard drops what it has.
"""

from __future__ import annotations

import io
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from runner.rundir.atomic import explaining_write_errors, replacing

if TYPE_CHECKING:
    from tensorboard.compat.proto.event_pb2 import Event

_PREFIX = "events.out.tfevents.runner"


class EventFile:
    """The one event file in `folder`. Call `rewind` before the first `append`.

    The file stays open, so that nothing is written into another run that takes over the folder's path.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.length = 0  # in bytes, without the header
        self._file: io.FileIO | None = None

    def rewind(self, length: int, step: int) -> None:
        """Keep the events within the first `length` bytes and up to `step`, and open the file to add more."""
        self.close()
        with explaining_write_errors(self.folder):
            self.folder.mkdir(exist_ok=True)
            files = sorted(self.folder.glob(f"{_PREFIX}*"))
            events = files[-1].read_bytes().removeprefix(_header()) if files else b""
            kept = b"".join(_records_up_to(events[:length], step))
            if not kept or kept != events:
                files.append(self._write_next(files, kept))
            for outdated in files[:-1]:
                outdated.unlink()
            self._file, self.length = io.FileIO(files[-1], "a"), len(kept)

    def append(self, step: int, **content: object) -> None:
        """Add an event at `step`. `content` gives the fields of TensorBoard's `Event`."""
        assert self._file
        record = _record(wall_time=time.time(), step=step, **content)
        with explaining_write_errors(self.folder):
            written = 0
            while written < len(record):  # a disk that fills up takes a part first, and fails on the rest
                written += self._file.write(record[written:])
        self.length += written

    def close(self) -> None:
        """Close the file, if it is open."""
        if self._file:
            self._file.close()

    def _write_next(self, earlier: list[Path], events: bytes) -> Path:
        numbers = [int(file.suffix[1:]) + 1 for file in earlier if file.suffix[1:].isdecimal()]
        name = f"{_PREFIX}.{max([time.time_ns(), *numbers])}"
        # TensorBoard would read a temporary file too, if it had "tfevents" in its name.
        with replacing(self.folder / "next") as partial:
            partial.write_bytes(_header() + events)
        return (self.folder / "next").rename(self.folder / name)


def _header() -> bytes:
    """Return the first events of a file. TensorBoard takes the first START that it ever sees for no restart."""
    from tensorboard.compat.proto.event_pb2 import SessionLog

    return _record(file_version="brain.Event:2") + 2 * _record(session_log=SessionLog(status=SessionLog.START))


def _record(**fields: object) -> bytes:
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    record = io.BytesIO()
    RecordWriter(record).write(Event(**fields).SerializeToString())
    return record.getvalue()


def _records_up_to(content: bytes, step: int) -> Iterator[bytes]:
    """Yield the records up to `step`, until one is incomplete or damaged.

    A record is its length in 8 bytes, a checksum in 4, the event, and another checksum in 4.
    """
    start = 0
    while (end := start + 16 + int.from_bytes(content[start : start + 8], "little")) <= len(content):
        event = _parse(content[start + 12 : end - 4])
        if event is None or event.step > step:
            return
        yield content[start:end]
        start = end


def _parse(data: bytes) -> Event | None:
    from google.protobuf.message import DecodeError
    from tensorboard.compat.proto.event_pb2 import Event

    try:
        return Event.FromString(data) if data else None  # a power cut can leave zeros
    except DecodeError:
        return None
