"""A connection between two workers. It carries JSON and arrays, never code."""

import json
import queue
import socket
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from runner.rundir.checkpoints import grouped, ungrouped

Message = dict[str, Any]  # has a `kind`, and may have `arrays`

SILENCE_SECONDS = 40  # after which a peer counts as dead, though its connection is still open
_BEAT_SECONDS = 0.25  # a beat also passes a signal on
_SIZES = struct.Struct("<4sIQ")
_MARK = b"rnr1"


def write_message(connection: socket.socket, message: Message) -> None:
    from safetensors.numpy import save

    text = json.dumps({key: value for key, value in message.items() if key != "arrays"}).encode()
    tensors = save(ungrouped(message["arrays"])) if "arrays" in message else b""
    connection.sendall(_SIZES.pack(_MARK, len(text), len(tensors)) + text)
    for start in range(0, len(tensors), 2**22):  # the timeout is for a whole sendall
        connection.sendall(memoryview(tensors)[start : start + 2**22])


def read_message(connection: socket.socket) -> Message:
    from safetensors.numpy import load

    mark, text_size, tensors_size = _SIZES.unpack(_read(connection, _SIZES.size))
    if mark != _MARK:
        raise ConnectionError("the other side is no worker of this program")
    message = dict(json.loads(_read(connection, text_size)))
    return message | ({"arrays": grouped(load(_read(connection, tensors_size)))} if tensors_size else {})


def _read(connection: socket.socket, size: int) -> bytes:
    content = bytearray()
    while len(content) < size:
        if not (piece := connection.recv(min(size - len(content), 2**22))):
            raise ConnectionError("the connection was closed")
        content += piece
    return bytes(content)


class Link:
    """Threads listen and beat, since the main one may be inside TensorFlow for long."""

    def __init__(self, connection: socket.socket, peer: int) -> None:
        connection.settimeout(SILENCE_SECONDS)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.connection, self.peer = connection, peer
        self.inbox: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._sending = threading.Lock()

    def start(self, beat: Callable[[], Message], intercept: Callable[["Link", Message], bool]) -> None:
        """`intercept` sees each message first, and a last one of the kind `lost`. What it takes skips the inbox."""
        threading.Thread(target=self._listen, args=[intercept], name="listening", daemon=True).start()
        threading.Thread(target=self._beat, args=[beat], name="beating", daemon=True).start()

    def send(self, message: Message) -> None:
        with self._sending, suppress(OSError):  # a loss is the listener's to report
            write_message(self.connection, message)

    def _listen(self, intercept: Callable[["Link", Message], bool]) -> None:
        message: Message = {"kind": ""}
        while message["kind"] not in ("lost", "failed", "end"):
            try:
                message = read_message(self.connection)
            except TimeoutError:
                message = {"kind": "lost", "cause": f"has been silent for {SILENCE_SECONDS} s"}
            except (OSError, ValueError):
                message = {"kind": "lost", "cause": "is gone"}
            if not intercept(self, message):
                self.inbox.put(message)

    def _beat(self, beat: Callable[[], Message]) -> None:
        while self.connection.fileno() >= 0:
            self.send(beat())
            time.sleep(_BEAT_SECONDS)
