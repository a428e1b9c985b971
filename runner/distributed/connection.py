"""The control connection between two workers. It carries JSON and arrays, never code."""

import json
import queue
import socket
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection

from runner.aliases import JsonObject
from runner.rundir.tensor_file import grouped, ungrouped

Message = JsonObject  # has a `kind`, and may have `arrays`

SILENCE_SECONDS = 40  # after which a peer counts as dead, though its connection is still open
_HEARTBEAT_SECONDS = 0.25  # a heartbeat also passes a signal on
_MAX_JSON_BYTES = 2**26  # so that a stranger's first bytes, read as a length, can't ask for gigabytes


class PeerConnection:
    """Sends and receives messages. Threads listen and send heartbeats, since the main one may be inside TensorFlow."""

    def __init__(self, connected: socket.socket, peer: int) -> None:
        self.peer = peer  # the index of the worker at the other end
        self.inbox: queue.SimpleQueue[Message] = queue.SimpleQueue()
        connected.setblocking(True)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # Timeouts of the operating system's, since Connection reads the descriptor and would not see Python's.
        timeout = struct.pack("ll", int(SILENCE_SECONDS), int(SILENCE_SECONDS % 1 * 1e6))
        for option in (socket.SO_RCVTIMEO, socket.SO_SNDTIMEO):
            connected.setsockopt(socket.SOL_SOCKET, option, timeout)
        self._frames = Connection(connected.detach())
        self._sending = threading.Lock()

    def start(self, heartbeat: Callable[[], Message], intercept: Callable[["PeerConnection", Message], bool]) -> None:
        """Start the threads. `intercept` sees each message, and finally a `lost` one; what it takes skips the inbox."""
        threading.Thread(target=self._listen, args=[intercept], name="listening", daemon=True).start()
        threading.Thread(target=self._send_heartbeats, args=[heartbeat], name="heartbeat", daemon=True).start()

    def send(self, message: Message) -> None:
        """Send a message. A lost connection is left for the listening thread to report."""
        from safetensors.numpy import save

        text = json.dumps({key: value for key, value in message.items() if key != "arrays"})
        tensors = save(ungrouped(message["arrays"])) if "arrays" in message else b""
        with self._sending, suppress(OSError):
            self._frames.send_bytes(text.encode())
            self._frames.send_bytes(tensors)

    def receive(self, seconds: float) -> Message:
        """Return the next message. Raises TimeoutError if none begins in time, and ConnectionError if none can."""
        from safetensors.numpy import load

        if not self._frames.poll(seconds):
            raise TimeoutError
        try:
            message = dict(json.loads(self._frames.recv_bytes(_MAX_JSON_BYTES)))
            tensors = self._frames.recv_bytes()
        except BlockingIOError as error:
            raise TimeoutError from error
        except (EOFError, OSError, ValueError, TypeError) as error:
            raise ConnectionError from error
        return message | ({"arrays": grouped(load(tensors))} if tensors else {})

    def close(self) -> None:
        """Close a connection that was never started."""
        self._frames.close()

    def _listen(self, intercept: Callable[["PeerConnection", Message], bool]) -> None:
        message: Message = {"kind": ""}
        while message["kind"] not in ("lost", "failed", "end"):
            try:
                message = self.receive(SILENCE_SECONDS)
            except TimeoutError:
                message = {"kind": "lost", "cause": f"has been silent for {SILENCE_SECONDS} s"}
            except OSError:
                message = {"kind": "lost", "cause": "is gone"}
            if not intercept(self, message):
                self.inbox.put(message)

    def _send_heartbeats(self, heartbeat: Callable[[], Message]) -> None:
        while not self._frames.closed:
            self.send(heartbeat())
            time.sleep(_HEARTBEAT_SECONDS)
