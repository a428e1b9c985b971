"""Starting the sender, and telling the user how it fares."""

import json
import os
import re
import select
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from runner.aliases import Note
from runner.extras import has_extra
from runner.hooks.mlflow.outbox import Outbox
from runner.results.folds import best_row
from runner.results.sweep_summary import is_sweep, metric_at_best, summarize_folder
from runner.rundir.folder import RunFolder
from runner.rundir.run_record import FINISHED

_SILENT_SECONDS = 120  # that the end of a run waits for a sender which neither succeeds nor fails
_EXIT_SECONDS = 5
# The sender repeats a failed request itself, so MLflow's minutes of retries would only hold up the end of a run.
_ENVIRONMENT = {
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "10",
    "MLFLOW_DISABLE_TELEMETRY": "true",
}


class Delivery:
    """A running sender. It outlives a killed run long enough to say so."""

    def __init__(self, outboxes: Sequence[Outbox], warn: Note) -> None:
        self._warn, self._has_warned, self._cause = warn, False, "it doesn't answer"
        for outbox in outboxes:
            outbox.correct_address()
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "runner.hooks.mlflow.sender"],
            env=_ENVIRONMENT | os.environ,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,  # so that Ctrl-C pauses the run, and the sender reports that
        )
        assert self._process.stdin
        assert self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout
        with suppress(OSError):
            self._input.write(f"{json.dumps([str(each.run) for each in outboxes])}\n".encode())

    def check(self) -> None:
        """Warn of the first failure, without waiting for anything."""
        if self._read(0) and not self._has_warned:
            self._has_warned = True
            self._warn(f"MLflow takes nothing: {self._cause}. Training goes on, and what is missing is sent later.")

    def finish(self) -> None:
        """Wait for the last try, and warn if it fails."""
        with suppress(OSError):
            self._input.write(b"\n")  # a process that the run has forked may hold the pipe open
        self._input.close()
        while self._read(_SILENT_SECONDS) is not None:
            pass
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_EXIT_SECONDS)
        self._process.kill()
        self._output.close()
        if self._process.wait():
            self._warn(f"MLflow lacks some results: {self._cause}. `runner resume` on the folder sends them.")

    def _read(self, seconds: float) -> bool | None:
        """Return whether the sender has reported a failure, or None if it has said nothing."""
        said = self._output.read(2**16) if select.select([self._output], [], [], seconds)[0] else None
        if not said:
            return None
        for failure in filter(None, said.decode(errors="replace").splitlines()):
            self._cause = re.sub(r"//[^/\s]+@", "//", failure).rstrip(".")  # without a password
        return bool(said.strip())


def catch_up(folder: Path, warn: Note) -> None:
    """Send what MLflow lacks of a run, a cross-validation or a sweep, if it has the hook."""
    outbox = Outbox(folder)
    if outbox.destination is None or not has_extra("mlflow"):
        return
    inner = [Outbox(each.path) for each in RunFolder(folder).inner()]
    if inner or RunFolder(folder).blend_file.exists():
        _add_results(outbox)
    if pending := [each for each in (outbox, *inner) if each.sent < each.size]:
        Delivery(pending, warn).finish()


def _add_results(outbox: Outbox) -> None:
    """Describe a cross-validation, a blend, a script's run or a sweep, which has no hook of its own."""
    summary = summarize_folder(outbox.run)
    outbox.add_description(summary["name"], summary["config"], summary["status"])
    if summary["status"] not in FINISHED:
        return
    if is_sweep(summary):
        best = summary["best"] and {f"best_{summary['objective']}": summary["best"]["value"]}
        outbox.add(step=summary["finished"], scalars=best or {})
    else:
        scores = {name: metric_at_best(summary, name) for name in best_row(summary) if name.startswith("val_")}
        scores |= summary.get("logged", {})
        if blend := summary.get("blend_score"):
            scores[f"blend_{blend['metric']}"] = blend["score"]
        scores |= {f"test_{name}": value for name, value in (summary["test"] or {}).items()}
        outbox.add(step=summary["step"], scalars={name: value for name, value in scores.items() if value is not None})
