"""The stages of one run, in the order in which its script comes to them. TensorFlow isn't needed here."""

import math
import threading
import time
import weakref
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

from runner.aliases import JsonObject
from runner.config.compose import compose
from runner.config.document import Document
from runner.results.stages import read_results
from runner.rundir.atomic import strict_json
from runner.rundir.folder import RunFolder
from runner.training.launch import Launch
from runner.training.running import Training
from runner.training.setup import Experiment

_WRITE_SECONDS = 1.0


class Halt(BaseException):
    """Unwinds a script that is not to go on. Its own `except Exception` lets this pass."""


@dataclass(frozen=True)
class Slot:
    """Where one stage trains, and what it is told."""

    sequence: "Sequence"
    number: int  # counted from 1
    folder: RunFolder | None  # None: a new one under runs/
    launch: Launch


@dataclass
class Sequence:
    """The calls of `runner.fit` and `runner.track` with one `run_dir`. The first stage's folder is the run's."""

    name: str
    folder: RunFolder | None
    settings: Document = field(default_factory=lambda: compose({}, label="runner.fit"))  # for every stage
    ended: int = 0  # the number of stages
    steps: int = 0  # of those
    epochs: int = 0
    history: JsonObject = field(default_factory=dict)  # of the last one, as Keras has it, with its `epoch`
    first_call: object = None  # its mark, by which it is known if a notebook's cells are run again
    results: JsonObject = field(default_factory=dict)  # the `flags`, `logged` and `test` that are yet to be written
    busy: threading.Lock = field(default_factory=threading.Lock)  # while a stage trains
    is_stored = False  # whether the script is the run's own copy, so that only its flags can have changed
    _read: "weakref.WeakSet[object]" = field(default_factory=weakref.WeakSet)
    _written_at: float = -math.inf

    def folder_of(self, number: int) -> RunFolder | None:
        """Return where a stage trains."""
        return self.folder if number == 1 or self.folder is None else self.folder.stage(number)

    @contextmanager
    def next_slot(self, launch: Launch) -> Iterator[Slot]:
        """Yield the place of the next stage. A pause at a step counts the steps of the earlier ones."""
        at_step = launch.pause.at_step
        if at_step is not None:
            launch.pause.at_step = at_step - self.steps if at_step >= self.steps else None
        try:
            with self.busy:
                yield Slot(self, self.ended + 1, self.folder_of(self.ended + 1), launch)
        finally:
            launch.pause.at_step = at_step
            self.write_results()

    def seed(self, set_by_script: int | None) -> int:
        """Return the seed of a new stage, given the one that Keras has."""
        return set_by_script or 0

    def passes_over(self, parts: Iterable[object]) -> int:
        """Return how often a dataset with these stages counts as read, so that its order doesn't repeat."""
        parts = list(parts)
        is_read = any(each in self._read for each in parts)
        self._read.update(parts)
        return self.epochs * is_read

    def prepared(self, experiment: Experiment) -> Experiment:
        """Return the experiment that a stage is to train, which has passed its checks."""
        return experiment

    def opened(self, slot: Slot, training: Training, trains: bool) -> None:
        """Take note that a stage has its folder."""
        self.folder = self.folder or training.folder

    def closed(self, training: Training, steps: int, epochs: int) -> None:
        """Take note that a stage has ended or paused. After a pause, the next call is that stage again."""
        if training.record.status != "paused":
            self.ended, self.steps, self.epochs = self.ended + 1, self.steps + steps, self.epochs + epochs

    def log(self, values: Mapping[str, float]) -> None:
        """Record numbers of the script's own. From inside a stage, they are written once a second at most."""
        if not values:
            return
        self.results["logged"] = self.results.get("logged", {}) | dict(values)
        if not self.busy.locked() or time.monotonic() - self._written_at > _WRITE_SECONDS:
            self.write_results()

    def write_results(self) -> None:
        """Add the new results to the stored ones, since a stage that is only restored doesn't log them again."""
        if self.results and self.folder and self.folder.holds_run():
            stored = read_results(self.folder)
            logged = stored["logged"] | self.results.get("logged", {})
            text = strict_json(stored | self.results | {"logged": logged}, indent=1)
            self.folder.write_file(self.folder.results_file, text.encode())
            self.results, self._written_at = {}, time.monotonic()
