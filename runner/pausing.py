"""Requests to pause: by step, by the wall clock, or by a signal."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType

SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1)


class PausedError(Exception):
    """Unwinds the loop at a point from which it can go on."""


def _interrupt() -> None:
    raise KeyboardInterrupt


@dataclass
class Pause:
    at_step: int | None = None
    deadline: float | None = None  # on the clock of time.monotonic
    on_second_interrupt: Callable[[], None] = _interrupt
    received: int | None = None  # the first signal, to any worker
    _was_signalled: bool = False  # this very process

    def is_urgent(self) -> bool:
        """Whether to pause even in the middle of a validation."""
        return self.received is not None or (self.deadline is not None and time.monotonic() >= self.deadline)

    def is_due(self, step: int) -> bool:
        return step == self.at_step or self.is_urgent()

    def relay(self, number: int) -> None:
        self.received = self.received or number

    @contextmanager
    def catching_signals(self, receive: Callable[[int, FrameType | None], None] | None = None) -> Iterator[None]:
        in_main_thread = threading.current_thread() is threading.main_thread()
        # Under nohup a hang-up is ignored, and is meant to stay so.
        kept = (signal.SIGHUP,) if signal.getsignal(signal.SIGHUP) == signal.SIG_IGN else ()
        before = {
            number: signal.signal(number, receive or self._receive)
            for number in SIGNALS
            if in_main_thread and number not in kept
        }
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _receive(self, number: int, frame: FrameType | None) -> None:
        if self._was_signalled and number == signal.SIGINT:
            self.on_second_interrupt()
        self._was_signalled = True
        self.relay(number)
