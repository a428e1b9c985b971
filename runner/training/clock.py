"""The run's clock, and an account of where its time goes."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager


class Clock:
    def __init__(self) -> None:
        self.spent: dict[str, float] = defaultdict(float)
        self._booked = 0.0
        self.start_at(0.0)

    def start_at(self, seconds: float) -> None:
        self._origin = time.perf_counter() - seconds

    @property
    def seconds(self) -> float:
        """The time in the loop, summed over resumes."""
        return time.perf_counter() - self._origin

    def move(self, seconds: float, source: str, purpose: str) -> None:
        """Book under another purpose what turned out to be spent on that."""
        if seconds:
            self.spent[source] -= seconds
            self.spent[purpose] += seconds

    @contextmanager
    def spending(self, purpose: str) -> Iterator[None]:
        """Time that an inner `spending` books is not booked again."""
        started, booked = time.perf_counter(), self._booked
        try:
            yield
        finally:
            own = time.perf_counter() - started - (self._booked - booked)
            self.spent[purpose] += own
            self._booked += own
