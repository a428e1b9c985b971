"""A cluster of several processes."""

import queue
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Literal

from runner.aliases import Array
from runner.config.values import differences, show
from runner.distributed.cluster import ChiefFinished, Cluster, ClusterSpec, WorkerError, WorkerMismatchError
from runner.distributed.connection import Message, PeerConnection
from runner.engine.peers import Value
from runner.errors import RunnerError, UsageError
from runner.pausing import Pause
from runner.rundir.tensor_file import Arrays

_GO_ON = "`runner resume` goes on from the last checkpoint."
_GRACE_SECONDS = 3  # for the main thread to notice a lost worker, unless it is stuck in a collective


class MultiWorkerCluster(Cluster):
    """The chief has a connection to every other worker, and each of those has one to the chief."""

    def __init__(self, spec: ClusterSpec, pause: Pause, abort: Callable[[RunnerError], None]) -> None:
        super().__init__(distributed=True)
        self.index, self.size, self.pause = spec.index, spec.size, pause
        self.connections: list[PeerConnection] = []
        self.failure: RunnerError | None = None
        self.exit_code: int | None = None  # the chief's, once it has ended
        self._abort = abort
        self._leaving = threading.Event()

    def add(self, connection: PeerConnection) -> None:
        """Start listening to another worker."""
        self.connections.append(connection)
        connection.start(lambda: {"kind": "heartbeat", "signal": self.pause.received}, self._intercept)

    def send_call(self, method: str, *arguments: object, arrays: Arrays | None = None) -> None:
        call: Message = {"kind": "call", "method": method, "arguments": arguments}
        self._send(call | ({"arrays": arrays} if arrays else {}))

    def receive_call(self) -> tuple[str, list[object]]:
        call = self._receive(self.connections[0], "call")
        return call["method"], [*call["arguments"], *([call["arrays"]] if "arrays" in call else [])]

    def broadcast(self, value: Value) -> Value:
        if self.is_chief:
            self._send({"kind": "broadcast", "value": value})
            return value
        received: Value = self._receive(self.connections[0], "broadcast")["value"]
        return received

    def gather(self, arrays: Arrays) -> Arrays:
        if not self.is_chief:
            self._send({"kind": "arrays", "arrays": arrays})
            return arrays
        for connection in self.connections:
            arrays = arrays | self._receive(connection, "arrays")["arrays"]
        return arrays

    def combine(self, array: Array, how: Literal["sum", "concatenate"]) -> Array:
        import numpy as np

        if not self.is_chief:
            self._send({"kind": "part", "arrays": {"part": [array]}})
            combined: Array = self._receive(self.connections[0], "combined")["arrays"]["combined"][0]
            return combined
        in_order = sorted(self.connections, key=lambda connection: connection.peer)
        parts = [array, *(self._receive(connection, "part")["arrays"]["part"][0] for connection in in_order)]
        with np.errstate(all="ignore"):  # the step itself reports values that aren't finite
            combined = sum(parts[1:], array) if how == "sum" else np.concatenate(parts)
        self._send({"kind": "combined", "arrays": {"combined": [combined]}})
        return combined

    def require_same(self, subject: str, facts: Mapping[str, object]) -> None:
        if not self.is_chief:
            self._send({"kind": "facts", "facts": facts})
        for connection in self.connections if self.is_chief else ():
            if found := differences(facts, self._receive(connection, "facts")["facts"]):
                lines = (f"\n  {key}: {show(its)[:60]}, not {show(ours)[:60]}" for key, (ours, its) in found.items())
                raise WorkerMismatchError(f"Worker {connection.peer} has {subject} than worker 0:{''.join(lines)}")
        self.broadcast(None)

    def end(self, exit_code: int) -> int:
        """Return the chief's exit code on every worker, so that a scheduler sees one outcome."""
        if self.is_chief:
            self._leaving.set()
            self._send({"kind": "end", "code": exit_code})
            return exit_code
        with suppress(ChiefFinished):
            self._receive(self.connections[0], "end")
        return self.exit_code or 0

    def fail(self, error: BaseException) -> BaseException:
        """Tell the others of an error, and return the one to report: a lost worker, if that was the cause."""
        if not isinstance(error, UsageError):
            self._leaving.wait(0.5)  # news of a lost worker may be just behind
        self._leaving.set()
        if "CoordinationService" in str(error):  # TensorFlow's own heartbeat was quicker to notice
            error = WorkerError(
                f"Worker {self.index} lost its connection to another, which is suspended or cut off. {_GO_ON}"
            )
        error = self.failure if self.failure and not isinstance(error, UsageError) else error
        self._announce(error)
        return error

    def _announce(self, error: BaseException) -> None:
        cause = str(error) if isinstance(error, RunnerError) else f"{type(error).__name__}: {error}"
        text = cause if isinstance(error, WorkerError) else f"Worker {self.index} failed: {cause}"
        for connection in self.connections:
            connection.send({"kind": "failed", "text": text, "is_usage": isinstance(error, UsageError)})

    def _send(self, message: Message) -> None:
        if self.failure and message["kind"] != "end":
            raise self.failure
        for connection in self.connections:
            connection.send(message)

    def _receive(self, connection: PeerConnection, kind: str) -> Message:
        while self.exit_code is None:
            try:
                message = connection.inbox.get(timeout=0.1)
            except queue.Empty:
                if self.failure:
                    raise self.failure from None
                continue
            if message["kind"] == kind != "end":
                return message
            if message["kind"] != "end":
                raise WorkerMismatchError(
                    f"Worker {connection.peer} is out of step with worker {self.index}. Run one command on all."
                )
            self.exit_code = message["code"]
        raise ChiefFinished

    def _intercept(self, connection: PeerConnection, message: Message) -> bool:
        if message["kind"] == "heartbeat" and message["signal"] and self.is_chief:
            self.pause.relay(message["signal"])
        elif message["kind"] == "lost":
            self._lose(WorkerError(f"Worker {connection.peer} {message['cause']}. {_GO_ON}"))
        elif message["kind"] == "failed":
            self._lose((WorkerMismatchError if message["is_usage"] else WorkerError)(message["text"]))
        return message["kind"] in ("heartbeat", "lost", "failed")

    def _lose(self, error: RunnerError) -> None:
        if self._leaving.is_set() or self.failure:
            return
        self.failure = error
        if not self._leaving.wait(_GRACE_SECONDS):
            self._announce(error)
            self._abort(error)
