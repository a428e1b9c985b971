"""The program that takes outboxes to MLflow. It reads their runs' folders from its input, a JSON list on one line.

It keeps sending until that input ends or has another line, and then tries once more. Each failure is a line on its
output, and so is each success, as an empty one. It exits with 0 if all has arrived.
"""

import json
import os
import select
import sys
from contextlib import redirect_stdout, suppress
from pathlib import Path

from runner.errors import first_lines
from runner.hooks.mlflow.outbox import Outbox
from runner.hooks.mlflow.remote_run import MlflowRun
from runner.rundir.lock import is_held

_SECONDS_BETWEEN, _SECONDS_AFTER_FAILURE = 3, 20


class OutboxSender:
    """Sends one outbox, from where it has got to."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox, self._position, self._status = outbox, 0, ""
        self._remote: MlflowRun | None = None

    def send(self, is_last: bool) -> None:
        """Send what is new. After an error, or another sender's work, MLflow is asked again what it has."""
        outbox = self._outbox
        with outbox.locked("sending"):  # the sender of a killed run may still be at work when that of its resume starts
            entries, end = outbox.read(self._position)
            status = next((entry["status"] for entry in reversed(entries) if "status" in entry), self._status)
            if is_last and status == "running" and (outbox.run / "run.json").exists() and not is_held(outbox.run):
                entries.append({"status": "crashed"})
            if not entries:
                return
            remote, self._remote = self._remote, None
            remote = remote if remote and outbox.sent == self._position else MlflowRun(outbox)
            remote.send(entries)
            self._remote, self._position, self._status = remote, end, status
            outbox.mark_sent(end)


def main() -> int:
    """Run the program, and return its exit code."""
    with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as unbuffered:  # so `select` sees the next line
        senders = [OutboxSender(Outbox(Path(each))) for each in json.loads(unbuffered.readline())]
    is_last, wait = False, 0
    while not is_last:
        is_last = bool(select.select([sys.stdin], [], [], wait)[0])
        has_arrived = all(_try(sender, is_last) for sender in senders)
        wait = _SECONDS_BETWEEN if has_arrived else _SECONDS_AFTER_FAILURE
    return int(not has_arrived)


def _try(sender: OutboxSender, is_last: bool) -> bool:
    failure = ""
    try:
        with redirect_stdout(sys.stderr):  # MLflow prints links
            sender.send(is_last)
    except Exception as error:  # of any store that MLflow can talk to
        failure = first_lines(error)[:300]
    with suppress(OSError):  # the run was killed
        os.write(sys.stdout.fileno(), f"{failure}\n".encode(errors="replace"))
    return not failure


if __name__ == "__main__":
    sys.exit(main())
