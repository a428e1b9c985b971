"""How a run tells the user what it is doing."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.text import Text

from runner.aliases import JsonObject
from runner.display import formats
from runner.display.console import safe, say
from runner.display.terminal.folds import fold_line

Row = Mapping[str, Any]  # a row of the history, or a record like one

_PLAIN_SILENCE_SECONDS = 60
_PLAIN_PROGRESS_SECONDS = 2


@dataclass(frozen=True)
class Plan:
    """What a run is about to do, as it is shown before the first step."""

    config: JsonObject
    folder: Path | None
    rows: dict[str, int | None]
    task: str
    parameters: int
    total_steps: int | None
    metrics: tuple[str, ...]
    log: dict[str, list[JsonObject]]  # what a resumed run has recorded so far
    workers: int = 1
    replicas: int = 1
    jobs: int | None = None  # the folds that train at a time
    gpus: Sequence[str] = ()

    def facts(self) -> dict[str, str]:
        """Return the lines that introduce the run, by label."""
        config, training = self.config, self.config["training"]
        sizes = ", ".join(f"{size:,} {split}" if size else split for split, size in self.rows.items())
        length = formats.count(training["epochs"], "epoch") if training["epochs"] else ""
        steps = formats.count(self.total_steps, "step") if self.total_steps else ""
        threads = formats.count(training["threads"], "thread")
        facts = {
            "data": formats.data_name(config) + ("" if formats.is_from_fit(config) else f": {self.task}"),
            "examples": sizes,
            "model": f"{formats.model_name(config)}, {formats.count(self.parameters, 'parameter')}",
            "training": f"{formats.optimizers(config)}, batch "
            f"{training['batch_size']}, {', '.join(filter(None, (length, steps)))}; {training['compile']}, {threads}",
            "device": formats.device(self.gpus, self.replicas > 1),
        }
        if folds := config.get("cross_validation"):
            at_a_time = f", {self.jobs} at a time" if self.jobs else ""
            facts["folds"] = (
                f"number {folds['fold']} of {folds['folds']}" if folds["fold"] else f"{folds['folds']}{at_a_time}"
            )
        if self.replicas > 1:
            facts["replicas"] = f"{self.replicas} on {formats.count(self.workers, 'worker')}, sharing each batch"
        return facts | ({"folder": str(self.folder)} if self.folder else {})


@dataclass(frozen=True)
class Position:
    """How far training has come."""

    step: int
    epoch: int
    total_steps: int | None
    seconds: float
    examples: int  # in this process
    learning_rate: float
    means: dict[str, float]  # of the training metrics
    gauges: list[tuple[str, float, float]]  # label, amount used and total, such as ("patience", 2, 5)
    final: bool  # the run is ending or pausing
    usage: Mapping[str, float] = field(default_factory=dict)  # the latest sample of the machine


def fact_line(label: str, value: str | Text) -> Text:
    """Return a line with a dim label in a column of its own, and then the value."""
    return Text.assemble((f"{label:<10}", "dim"), value if isinstance(value, Text) else safe(value))


class Reporter:
    """Receives what happens in a run, and shows only the warnings. This is `--quiet`, and the base of the others."""

    def __init__(self, console: Console) -> None:
        self.console = console
        self.folder: Path | None = None  # once there is one
        self.mirror_state: Callable[[], tuple[str, bool]] | None = None  # in words, and whether it is late
        self._said: set[str] = set()

    def warn(self, message: str) -> None:
        """Show a warning, unless the same one has been shown."""
        if self._is_new(message):
            say(self.console, message, "warning: ", "yellow")

    def note(self, message: str) -> None:
        """Show a line of information."""

    def output(self, line: str) -> None:
        """Show a line that a worker process has printed."""
        say(self.console, line)

    def tell(self, notes: Sequence[str], warnings: Sequence[str]) -> None:
        """Show what was found in some data."""
        for note in notes:
            self.note(note)
        for warning in warnings:
            self.warn(warning)

    def changed(self, changes: Sequence[Row]) -> None:
        """Show the settings that a resume has changed."""
        for change in changes:
            self.note(f"Changed {formats.change(change)}")

    def stage(self, name: str) -> None:
        """Show what the run is busy with, such as loading the data."""

    def progress(self, text: str) -> None:
        """Show how far a long stage has come. It may be called often."""
        self.stage(text)

    def begin(self, plan: Plan, best: Row | None) -> None:
        """Show the plan, as training starts. `best` is a resumed run's best validation so far."""
        self.folder = plan.folder

    def wants_position(self) -> bool:
        """Whether it is time to call `advance`. Reading a position slows training, so the loop asks first."""
        return False

    def advance(self, position: Position) -> None:
        """Show the progress between validations."""

    def validated(self, row: Row, best: Row | None) -> None:
        """Show a validation's row of the history. `best` is the best validation so far."""

    def event(self, step: int, text: str) -> None:
        """Show something that happened at a step, such as a cut in the learning rate."""

    def rewind(self, step: int) -> None:
        """Forget what was shown after `step`, to which the run has gone back."""

    def show_folds(self, folds: Sequence[JsonObject | None]) -> None:
        """Show the summary of each fold that has begun. For a cross-validation, this stands in for `advance`."""

    def fold_ended(self, number: int, fold: JsonObject) -> None:
        """Show that a fold has ended or paused, with its summary."""

    def close(self) -> None:
        """Finish the display, and give the terminal back. A script's next stage may then begin."""

    def _mirror_lines(self) -> list[Text]:
        text, is_late = self.mirror_state() if self.mirror_state else ("", False)
        return [Text.assemble(("mirror ", "dim"), (text, "yellow" if is_late else "dim"))] if text else []

    def _if_mirror_late(self) -> str:
        text, is_late = self.mirror_state() if self.mirror_state else ("", False)
        return f"  (the mirror is {text})" if is_late else ""

    def _is_new(self, message: str) -> bool:
        is_new = message not in self._said
        self._said.add(message)
        return is_new


class Muted(Reporter):
    """Passes only the warnings on to another reporter."""

    def __init__(self, reporter: Reporter) -> None:
        super().__init__(reporter.console)
        self._reporter = reporter

    def warn(self, message: str) -> None:
        self._reporter.warn(message)


class PlainReporter(Reporter):
    """Prints a line per validation, as for a log file."""

    def __init__(self, console: Console) -> None:
        super().__init__(console)
        self._last_line = time.monotonic()

    def note(self, message: str) -> None:
        if self._is_new(message):
            say(self.console, message)

    def progress(self, text: str) -> None:
        if time.monotonic() - self._last_line > _PLAIN_PROGRESS_SECONDS:
            self._line(text)

    def begin(self, plan: Plan, best: Row | None) -> None:
        super().begin(plan, best)
        for label, value in plan.facts().items():
            self.console.print(fact_line(label, value), soft_wrap=True)
        self._last_line = time.monotonic()

    def wants_position(self) -> bool:
        return time.monotonic() - self._last_line > _PLAIN_SILENCE_SECONDS

    def advance(self, position: Position) -> None:
        if not position.final:
            self._line(f"step {position.step} of {position.total_steps or '?'}  {formats.listing(position.means)}")

    def validated(self, row: Row, best: Row | None) -> None:
        mark = "  best" if best and best["step"] == row["step"] else ""
        self._line(
            f"epoch {row['epoch']}  step {row['step']}  {formats.listing(formats.metrics_of(row))}  "
            f"rate {formats.rate(row['learning_rate'])}  {formats.duration(row['seconds'])}{mark}"
        )

    def event(self, step: int, text: str) -> None:
        self._line(f"step {step}: {text}")

    def show_folds(self, folds: Sequence[JsonObject | None]) -> None:
        if self.wants_position():
            for number, fold in enumerate(folds, start=1):
                if fold and fold["status"] == "running":
                    self._line(fold_line(number, fold))

    def fold_ended(self, number: int, fold: JsonObject) -> None:
        self._line(fold_line(number, fold))

    def _line(self, text: str) -> None:
        say(self.console, text + self._if_mirror_late())
        self._last_line = time.monotonic()
