"""A team of several processes."""

import queue
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from runner.config.values import differences, show
from runner.distributed.cluster import ORDERS, Cluster, DismissedError, Value
from runner.distributed.cluster_spec import ClusterSpec
from runner.distributed.connection import Link, Message
from runner.errors import RunnerError, UsageError
from runner.pausing import Pause
from runner.rundir.checkpoints import Arrays

_GO_ON = "`runner resume` goes on from the last checkpoint."
_GRACE_SECONDS = 3  # for the main thread to notice a loss, unless it is stuck in a collective


class MultiWorkerCluster(Cluster):
    """The chief has a link to every other worker, and each of those has one to the chief."""

    def __init__(self, cluster: ClusterSpec, pause: Pause, abort: Callable[[RunnerError], None]) -> None:
        super().__init__(distributed=True)
        self.index, self.size, self.pause = cluster.index, cluster.size, pause
        self.links: list[Link] = []
        self.loss: RunnerError | None = None
        self.exit_code: int | None = None  # the chief's, once it has ended
        self._abort = abort
        self._leaving = threading.Event()

    def add(self, link: Link) -> None:
        self.links.append(link)
        link.start(lambda: {"kind": "beat", "signal": self.pause.received}, self._intercept)

    def tell(self, order: str, *arguments: Any, arrays: Arrays | None = None) -> None:
        if self.is_chief:
            self._send(
                {"kind": "order", "order": order, "arguments": arguments} | ({"arrays": arrays} if arrays else {})
            )

    def decide(self, value: Value) -> Value:
        if self.is_chief:
            self._send({"kind": "decision", "value": value})
            return value
        decided: Value = self._receive(self.links[0], "decision")["value"]
        return decided

    def collect(self, arrays: Arrays) -> Arrays:
        if not self.is_chief:
            self._send({"kind": "arrays", "arrays": arrays})
            return arrays
        for link in self.links:
            arrays = arrays | self._receive(link, "arrays")["arrays"]
        return arrays

    def require_same(self, subject: str, facts: Mapping[str, Any]) -> None:
        if not self.is_chief:
            self._send({"kind": "facts", "facts": facts})
        for link in self.links if self.is_chief else ():
            if found := differences(facts, self._receive(link, "facts")["facts"]):
                lines = (f"\n  {key}: {show(its)[:60]}, not {show(ours)[:60]}" for key, (ours, its) in found.items())
                raise UsageError(f"Worker {link.peer} has {subject} than worker 0:{''.join(lines)}")
        self.decide(None)

    def follow(self, engine: object) -> None:
        if self.is_chief:
            return
        with self.pause.catching_signals():
            while (message := self._receive(self.links[0], "order"))["order"] in ORDERS:
                arrays = [message["arrays"]] if "arrays" in message else []
                getattr(engine, message["order"])(*message["arguments"], *arrays)
        raise RunnerError(f"Worker 0 gave an unknown order, {message['order']!r}.")

    def end(self, exit_code: int) -> int:
        """Every worker exits with the chief's code, so that a scheduler sees one outcome."""
        if self.is_chief:
            self._leaving.set()
            self._send({"kind": "end", "code": exit_code})
            return exit_code
        with suppress(DismissedError):
            self._receive(self.links[0], "end")
        return self.exit_code or 0

    def fail(self, error: BaseException) -> BaseException:
        """Tell the others, and return what to report: after a loss, TensorFlow's own errors only follow from it."""
        if not isinstance(error, UsageError):
            self._leaving.wait(0.5)  # word of a loss may be just behind
        self._leaving.set()
        if "CoordinationService" in str(error):  # TensorFlow's own heartbeat was quicker to notice
            error = RunnerError(f"Worker {self.index} lost touch with another, which is suspended or cut off. {_GO_ON}")
        error = self.loss if self.loss and not isinstance(error, UsageError) else error
        self._spread(error)
        return error

    def _spread(self, error: BaseException) -> None:
        cause = str(error) if isinstance(error, RunnerError) else f"{type(error).__name__}: {error}"
        text = cause if cause.startswith("Worker ") else f"Worker {self.index} failed: {cause}"
        for link in self.links:
            link.send({"kind": "failed", "text": text, "is_usage": isinstance(error, UsageError)})

    def _send(self, message: Message) -> None:
        if self.loss and message["kind"] != "end":
            raise self.loss
        for link in self.links:
            link.send(message)

    def _receive(self, link: Link, kind: str) -> Message:
        while self.exit_code is None:
            try:
                message = link.inbox.get(timeout=0.1)
            except queue.Empty:
                if self.loss:
                    raise self.loss from None
                continue
            if message["kind"] == kind != "end":
                return message
            if message["kind"] != "end":
                raise UsageError(f"Worker {link.peer} is out of step with worker {self.index}. Run one command on all.")
            self.exit_code = message["code"]
        raise DismissedError

    def _intercept(self, link: Link, message: Message) -> bool:
        if message["kind"] == "beat" and message["signal"] and self.is_chief:
            self.pause.relay(message["signal"])
        elif message["kind"] == "lost":
            self._lose(RunnerError(f"Worker {link.peer} {message['cause']}. {_GO_ON}"))
        elif message["kind"] == "failed":
            self._lose((UsageError if message["is_usage"] else RunnerError)(message["text"]))
        return message["kind"] in ("beat", "lost", "failed")

    def _lose(self, error: RunnerError) -> None:
        if self._leaving.is_set() or self.loss:
            return
        self.loss = error
        if not self._leaving.wait(_GRACE_SECONDS):
            self._spread(error)
            self._abort(error)
