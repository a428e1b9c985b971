"""Recording what happens in a run: in metrics.jsonl, in run.json and on the display."""

from collections.abc import Callable, Mapping

from runner.aliases import JsonObject
from runner.display.live.reporter import Reporter
from runner.rundir.folder import RunFolder
from runner.rundir.run_record import RunRecord
from runner.training.clock import Clock
from runner.training.state import TrainState


class RunLog:
    """Writes a run's records, and passes each on to its listeners."""

    def __init__(self, folder: RunFolder, record: RunRecord, reporter: Reporter, clock: Clock) -> None:
        self.folder, self.record, self.reporter = folder, record, reporter
        self.listeners: list[Callable[[str, JsonObject], None]] = []
        self._clock = clock

    def write_metrics(self, kind: str, state: TrainState, values: Mapping[str, float]) -> JsonObject:
        """Write a `validation` or a `training` line with the run's position around the values, and return it."""
        rates = {**state.progress.other_rates, "learning_rate": state.progress.last_rate}
        after = {**rates, "seconds": round(self._clock.seconds, 4)}
        row = {"epoch": state.progress.epoch, "step": state.step, **values, **after}
        self._write(kind, row)
        return row

    def write_event(self, state: TrainState, text: str, hook: str | None = None, **details: float) -> None:
        """Show an event, and write it with the hook that caused it."""
        self.reporter.event(state.step, text)
        self._write("event", {"step": state.step, "hook": hook or state.acting_hook, "text": text, **details})

    def write_rate_change(self, state: TrainState, old: float, new: float, cause: str = "") -> None:
        """Write the event of a change in the learning rate."""
        self.write_event(state, f"{cause}learning rate {old:.3g} → {new:.3g}", None, old_rate=old, new_rate=new)

    def warn_inexact(self, cause: str) -> None:
        """Say why a resume won't be bit-exact, and keep that in run.json."""
        if cause not in self.record.inexact:
            self.record.inexact.append(cause)
            self.folder.write_record(self.record)
        self.reporter.warn(f"A resume of this run won't be bit-exact. {cause}")

    def _write(self, kind: str, record: JsonObject) -> None:
        self.folder.log.append(kind, record)
        for listener in self.listeners:
            listener(kind, record)
