"""The run's clock, and an account of where its time goes."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager


class Clock:
    """Measures the time in the loop, and adds up the seconds spent on each purpose."""

    def __init__(self) -> None:
        self.spent: dict[str, float] = defaultdict(float)
        self._counted = 0.0
        self.start_at(0.0)

    def start_at(self, seconds: float) -> None:
        """Set the clock, which then runs on."""
        self._origin = time.perf_counter() - seconds

    @property
    def seconds(self) -> float:
        """The time in the loop, summed over resumes."""
        return time.perf_counter() - self._origin

    def move(self, seconds: float, source: str, purpose: str) -> None:
        """Move seconds from one purpose to another."""
        if seconds:
            self.spent[source] -= seconds
            self.spent[purpose] += seconds

    @contextmanager
    def spending(self, purpose: str) -> Iterator[None]:
        """Count the block's time under a purpose, without the time of any such block inside it."""
        started, counted = time.perf_counter(), self._counted
        try:
            yield
        finally:
            own = time.perf_counter() - started - (self._counted - counted)
            self.spent[purpose] += own
            self._counted += own
