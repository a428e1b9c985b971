"""The process that keeps a mirror up to date. It reads its task from standard input, and reports in lines of JSON.

It is no thread, because the stores' libraries draw from the global `random` when they retry, which would change a
script's results, and because a call that hangs could then not be ended.
"""

import json
import os
import re
import select
import signal
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

from runner import secrets
from runner.errors import RunnerError, UsageError, first_lines
from runner.mirror.snapshot import changed_files, has_begun
from runner.mirror.store import OWN, Store
from runner.mirror.writer import Writer
from runner.pausing import SIGNALS
from runner.rundir.lock import HEARTBEAT_SECONDS

_SHORTEST_WAIT, _LONGEST_WAIT = 0.5, 15.0
_SHARE_OF_A_CORE = 0.02  # that the rounds may take, however often the run saves
_SPARE_SECONDS = 1.0  # of CPU time that they may take beyond it
_LOG_SECONDS = 60  # a store can't append, so a log that alone has grown is sent whole this often
_LAST_TRIES = 3
_REPORTS = 100  # the descriptor that standard output moves to
_LOGS = re.compile(r"\.jsonl$|(^|/)(tensorboard|mlflow|media)/")


def report(**message: object) -> None:
    """Tell the training process."""
    os.write(_REPORTS, f"{json.dumps(message)}\n".encode())


class Sender:
    """Sends what has changed, round after round, until `ending` is set and all is sent."""

    def __init__(self, url: str, folder: Path, ending: threading.Event) -> None:
        store = Store(url, lambda: report(progress=True))
        self.writer = Writer(store, folder, lambda text: report(note=text), lambda text: report(warning=text))
        self.ending = ending
        self._renewing = threading.Lock()
        self._sent_at = 0.0
        threading.Thread(target=self._renew, daemon=True).start()

    def open(self, may_fetch: bool, must_exist: bool) -> None:
        """Open the mirror, and say when the store has first answered."""
        store = self.writer.store
        if not store.listing(OWN) and must_exist and not store.listing():
            raise UsageError(f"There is no run at {store.url}.")
        report(answered=True)
        self.writer.open(may_fetch)

    def run(self) -> None:
        """Send until the end, and then report whether all has arrived."""
        wait, credit = _SHORTEST_WAIT, _SPARE_SECONDS
        while not self.ending.wait(wait):
            started = time.process_time()
            self._try_round()
            credit += wait * _SHARE_OF_A_CORE - (time.process_time() - started)
            credit = max(-_SPARE_SECONDS, min(_SPARE_SECONDS, credit))
            wait = min(_LONGEST_WAIT, max(_SHORTEST_WAIT, -credit / _SHARE_OF_A_CORE))
        for attempt in range(_LAST_TRIES):
            time.sleep(attempt)
            if is_whole := self._try_round() and self._try_round():  # the second has the spare checkpoints
                break
        with self._renewing, suppress(RunnerError, OSError):
            if lease := self.writer.lease:
                self.writer.lease = None
                lease.release()
        report(done=is_whole)

    def _try_round(self) -> bool:
        try:
            self._round()
        except Exception as error:
            report(cause=describe(error, self.writer.store.url), is_usage=isinstance(error, UsageError))
            return False
        return True

    def _round(self) -> None:
        writer = self.writer
        if not has_begun(writer.folder):
            return
        changed = changed_files(writer.folder, writer.manifest.files)
        is_due = self.ending.is_set() or time.monotonic() - self._sent_at > _LOG_SECONDS or not writer.is_settled
        if is_due or not all(map(_LOGS.search, changed)):
            report(unsent=sum(changed.values()))
            writer.link()
            if writer.lease is None:
                writer.open(may_fetch=False)
            writer.send()
            self._sent_at = time.monotonic()
            report(sent=True)

    def _renew(self) -> None:
        while True:
            time.sleep(HEARTBEAT_SECONDS)
            with self._renewing, suppress(RunnerError, OSError):
                if lease := self.writer.lease:
                    lease.renew()


def describe(error: Exception, url: str) -> str:
    """Return an error as a sentence."""
    return str(error) if isinstance(error, RunnerError) else f"Can't write to {url}: {first_lines(error).rstrip('.')}."


def _follow(parent: int, ending: threading.Event) -> None:
    """Die with a run that is killed. A line of input asks for the last round."""
    while os.getppid() == parent:  # the input stays open if the run has forked
        if select.select([sys.stdin], [], [], 1)[0]:
            if not sys.stdin.readline():
                break
            ending.set()
    os._exit(0)


def main() -> None:
    """Do the task on standard input."""
    for number in SIGNALS:  # a scheduler signals every process, and the last checkpoint is yet to come
        signal.signal(number, signal.SIG_IGN)
    os.dup2(1, _REPORTS)
    os.dup2(2, 1)  # for whatever a library prints
    sys.stdin = os.fdopen(0, "rb", buffering=0)
    task, ending = json.loads(sys.stdin.readline()), threading.Event()
    secrets.adopt(task["variables"])
    threading.Thread(target=_follow, args=(task["parent"], ending), daemon=True).start()
    try:
        sender = Sender(task["url"], Path(task["folder"]), ending)
        if task["opens"]:
            sender.open(task["may_fetch"], task["must_exist"])
    except Exception as error:
        report(refusal=describe(error, task["url"]), is_usage=isinstance(error, UsageError))
        return
    report(ready=True)
    sender.run()


if __name__ == "__main__":
    main()
    os._exit(0)  # without waiting for a library's threads
