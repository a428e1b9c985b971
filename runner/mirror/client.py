"""Keeping a mirror during a command: starting its sender, showing how far it is behind, and waiting for it."""

import json
import os
import queue
import shlex
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from rich.filesize import decimal

from runner import secrets
from runner.aliases import JsonObject
from runner.display import formats
from runner.display.live.reporter import Reporter
from runner.errors import MirrorBehindError, RunnerError, UsageError
from runner.mirror.snapshot import has_begun
from runner.mirror.store import check_url
from runner.pausing import Pause

_ANSWER_SECONDS = 20  # that a run which can start without the store waits for it
_SILENT_SECONDS = 120  # that the end of a run waits for a store which takes nothing
_LATE_SECONDS = 30
# The sender repeats a failed round itself, so a library's minutes of retries would only hide the failure.
_ENVIRONMENT = {"AWS_MAX_ATTEMPTS": "1"}


@contextmanager
def mirroring(
    url: str, folder: Path, reporter: Reporter, pause: Pause, may_fetch: bool = False, must_exist: bool = False
) -> Iterator[None]:
    """Keep a copy of `folder` at `url` during the block. If it `may_fetch`, the folder is first brought up to date.

    Raises:
        MirrorBehindError: The block has ended well, but the mirror lacks some of the folder.
    """
    _check(url, folder)
    with closing(Mirror(url, folder, reporter)) as mirror:
        reporter.stage("Opening the mirror")
        mirror.open(may_fetch, must_exist)
        reporter.mirror_state = mirror.state
        try:
            yield
        except Exception:
            if behind := mirror.finish(pause):
                reporter.warn(behind)
            raise
        if behind := mirror.finish(pause):
            raise MirrorBehindError(behind, folder)


def _check(url: str, folder: Path) -> None:
    check_url(url)
    if url.startswith("memory://"):
        raise UsageError(f"{url} would end with this process, so it is no place for a mirror.")
    place, own = Path(url.removeprefix("file://")).resolve(), folder.resolve()
    if url.startswith("file://") and (place.is_relative_to(own) or own.is_relative_to(place)):
        raise UsageError(f"The mirror {url} and the folder {folder} can't lie one inside the other.")


class Mirror:
    """The process that sends `folder` to `url`, as the training process sees it."""

    def __init__(self, url: str, folder: Path, reporter: Reporter) -> None:
        self._url, self._folder, self._reporter = url, folder, reporter
        self._absolute = folder.absolute()  # a script may change the working directory
        self._process: subprocess.Popen[str] | None = None
        self._replies: queue.SimpleQueue[JsonObject] = queue.SimpleQueue()
        self._cause: str | None = None  # of the last round's failure
        self._is_refused = False  # the mirror is another's by now, so trying again is no use
        self._unsent, self._behind_since, self._heard_at = 0, 0.0, 0.0

    def open(self, may_fetch: bool, must_exist: bool) -> None:
        """Start the sender, and wait until it has the mirror. A store that is down is left to catch up later."""
        self._start({"opens": True, "may_fetch": may_fetch, "must_exist": must_exist})
        needs_store = may_fetch and not has_begun(self._absolute)
        reply = self._reply(_SILENT_SECONDS if needs_store else _ANSWER_SECONDS)
        reply = self._replies.get() if "answered" in reply else reply
        if "ready" in reply:
            return
        self.close()
        if reply.get("is_usage"):
            raise UsageError(reply["refusal"])
        if may_fetch and not has_begun(self._absolute):
            raise RunnerError(f"{reply['refusal']} It may hold the run, so nothing was started anew. Try again.")
        self._fail(reply["refusal"])
        self._start({"opens": False})

    def state(self) -> tuple[str, bool]:
        """Return how far the mirror is behind, and whether that is more than it should be."""
        if not (since := self._behind_since):
            return "up to date", False
        seconds = time.monotonic() - since
        text = f"{formats.duration(seconds)} behind" + f", with {decimal(self._unsent)} to send" * bool(self._unsent)
        return text, self._cause is not None or seconds > _LATE_SECONDS

    def finish(self, pause: Pause) -> str | None:
        """Wait for the last round, as long as it gets on. Returns a message if the mirror stays behind."""
        assert self._process
        assert self._process.stdin
        if not has_begun(self._absolute) and self._cause:
            return None
        self._reporter.stage("Sending the rest to the mirror")
        with pause.catching_signals():  # it takes a second Ctrl-C to give up
            with suppress(OSError):
                print(file=self._process.stdin, flush=True)
            self._heard_at, reply = time.monotonic(), JsonObject()
            while not {"done", "ended"} & reply.keys() and time.monotonic() - self._heard_at < _SILENT_SECONDS:
                reply = self._reply(1)
        if reply.get("done"):
            return None
        self._behind_since = self._behind_since or time.monotonic()
        command = f"runner resume {shlex.quote(str(self._folder))}"
        how = f"`{command} --mirror URL` sends it elsewhere" if self._is_refused else f"`{command}` sends the rest"
        fix = f"The run is whole in {self._folder}, and {how}."
        return f"The mirror is {self.state()[0]}. {self._cause or reply['refusal']} {fix}"

    def close(self) -> None:
        """End the sender."""
        self._reporter.mirror_state = None
        if process := self._process:
            self._process = None
            process.kill()
            process.wait()
            with suppress(OSError):
                assert process.stdin
                process.stdin.close()

    def _start(self, task: JsonObject) -> None:
        self._process = process = subprocess.Popen(
            [sys.executable, "-P", "-m", "runner.mirror.sender"],
            env=_ENVIRONMENT | os.environ,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,
        )
        self._replies = queue.SimpleQueue()
        threading.Thread(target=self._listen, args=(process, self._replies), daemon=True).start()
        place = {"url": self._url, "folder": str(self._absolute), "variables": secrets.variables()}
        print(json.dumps(task | place | {"parent": os.getpid()}), file=process.stdin, flush=True)

    def _reply(self, seconds: float) -> JsonObject:
        with suppress(queue.Empty):
            return self._replies.get(timeout=seconds)
        return {"refusal": f"{self._url} doesn't answer."}

    def _listen(self, process: "subprocess.Popen[str]", replies: "queue.SimpleQueue[JsonObject]") -> None:
        assert process.stdout
        with process.stdout as lines:
            for message in map(json.loads, lines):
                if not self._take(message):
                    replies.put(message)
                if "done" in message or "refusal" in message:
                    return
        ended = "The process that sends to the mirror has ended."
        if process is self._process:
            self._fail(ended)
        replies.put({"ended": True, "refusal": ended})

    def _take(self, message: JsonObject) -> bool:
        """Act on a message, unless it is one that the training process waits for."""
        match message:
            case {"note": text}:
                self._reporter.note(text)
            case {"warning": text}:
                self._reporter.warn(text)
            case {"cause": text}:
                self._is_refused = message["is_usage"]
                self._fail(text)
            case {"progress": _}:
                self._heard_at = time.monotonic()
            case {"unsent": size}:
                self._unsent, self._behind_since = size, self._behind_since or time.monotonic()
            case {"sent": _}:
                if self._cause:
                    self._reporter.note("The mirror has caught up.")
                self._cause, self._behind_since = None, 0.0
            case _:
                return False
        return True

    def _fail(self, cause: str) -> None:
        if self._cause is None:
            self._reporter.warn(f"{cause} Training goes on, and the mirror is tried again.")
        self._cause, self._behind_since = cause, self._behind_since or time.monotonic()
