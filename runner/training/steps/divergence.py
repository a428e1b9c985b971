"""Saying where a run diverged: the first layer with a value that isn't finite, and the rows of that batch.

By the time a step reports a bad value, its update has spoiled the weights. Checking every layer in every step would be
slow, so the last steps are trained again from an earlier state, which repeats them exactly, and the bad one is then run
layer by layer.
"""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from runner.aliases import JsonObject
from runner.data.spec import RowLabels
from runner.engine.step_results import Diagnosis, Rates
from runner.errors import RunnerError
from runner.rundir.tensor_file import Arrays
from runner.training.checkpointer import Checkpointer, DivergedError

if TYPE_CHECKING:
    from runner.engine.interface import Trainer

_SNAPSHOT_BYTES = 2**28  # a larger state is read from a checkpoint, so that it isn't in memory twice
_SNAPSHOT_INTERVAL = 300  # times as long as one takes
_LISTED_CHARACTERS = 250


@dataclass(frozen=True)
class Call:
    """The steps that one compiled call has trained."""

    step: int  # before them
    epoch: int
    batch: int
    rates: Rates


class Replay:
    """Keeps a recent state, and the calls since."""

    def __init__(self, engine: Trainer, checkpointer: Checkpointer, labels: RowLabels | None) -> None:
        self._engine, self._checkpointer, self._labels = engine, checkpointer, labels or RowLabels()
        self._snapshot: Arrays | None = None
        self._is_too_large = False
        self._calls: list[Call] = []
        self._next_snapshot = 0.0

    def forget(self) -> None:
        """Note that something other than a step may have changed the variables."""
        self._next_snapshot = 0.0

    def before_call(self, step: int) -> None:
        """Take a snapshot if one is due. They are spaced by the clock, and nothing but the report depends on them."""
        if self._is_too_large and self._checkpointer.saved_step == step:
            self._calls = []
        if self._is_too_large or (started := time.perf_counter()) < self._next_snapshot:
            return
        self._snapshot, self._calls = self._engine.get_state(), []
        self._next_snapshot = started + _SNAPSHOT_INTERVAL * (time.perf_counter() - started)
        if sum(array.nbytes for group in self._snapshot.values() for array in group) > _SNAPSHOT_BYTES:
            self._snapshot, self._is_too_large = None, True

    def after_call(self, call: Call) -> None:
        """Remember the steps that were trained."""
        self._calls.append(call)

    def explain(self, error: DivergedError) -> tuple[str, JsonObject]:
        """Return the reason for the run's end, and its details for the log. The variables stay as they are."""
        spoiled = self._engine.layers_with_bad_weights()
        if not error.in_step:
            return f"{error}{_describe_weights(spoiled)}", {"layer": next(iter(spoiled), None), "rows": None}
        diverged = self._engine.get_state()
        try:
            found = self._look_at_last_step()
        except RunnerError:  # as for data that can be read only once
            found = Diagnosis()
        finally:
            self._engine.set_state(diverged)
        text = f"{error}{_describe_values(found) or _describe_weights(spoiled)}. {self._describe_batch(found)}"
        layer = found.layer if found.place else next(iter(spoiled), None)
        return text, {"layer": layer, "rows": None if found.rows is None else self._labels.of(found.rows)}

    def _look_at_last_step(self) -> Diagnosis:
        *earlier, last = self._calls
        state = self._snapshot
        if state is None and self._checkpointer.saved_step == self._calls[0].step:
            checkpoint = self._checkpointer.load(self._calls[0].step)
            state = checkpoint.arrays if checkpoint else None
        if state is not None:
            self._engine.set_state(state)
            for call in (*earlier, replace(last, rates=last.rates[:-1])):
                self._train_again(call)
        rate = None if state is None else last.rates[-1]
        return self._engine.diagnose(last.epoch, last.batch + len(last.rates) - 1, rate)

    def _train_again(self, call: Call) -> None:
        done = 0
        while done < len(call.rates):
            results = self._engine.train(call.epoch, call.batch + done, call.rates[done:])
            done = len(call.rates) if results.epoch_ended else done + len(results)

    def _describe_batch(self, found: Diagnosis) -> str:
        last, labels = self._calls[-1], self._labels
        if found.rows is None:
            inside = f", at its positions {_listed(found.bad_positions)} (from 0)" if found.bad_positions else ""
            return f"That was batch {last.batch + len(last.rates)} of the epoch{inside}"
        batch = f"The batch has the {labels.unit} {_listed(labels.of(found.rows))}"
        if not 0 < len(found.bad_positions) < len(found.rows):
            return batch
        return f"{batch}; it is in {_listed(labels.of([found.rows[each] for each in found.bad_positions]))}"


def _describe_values(found: Diagnosis) -> str:
    places = {
        "output": f"the first such value is in the output of the layer {found.layer!r}",
        "added loss": f"the first such value is a loss that the layer {found.layer!r} adds",
        "loss": "every layer's output is finite, so the loss itself gave that value",
    }
    parts = [f"the batch's {found.bad_data} aren't finite"] if found.bad_data else []
    if found.layer or (found.place and not found.bad_data):
        parts.append(places[str(found.place)])
    return f": {', and '.join(parts)}" if parts else ""


def _describe_weights(layers: Sequence[str]) -> str:
    later = f", and the last of {len(layers)} is {layers[-1]!r}" if len(layers) > 1 else ""
    return f": the first layer with such a weight is {layers[0]!r}{later}" if layers else ""


def _listed(items: Sequence[object]) -> str:
    text = ""
    for index, item in enumerate(items):
        if len(text) > _LISTED_CHARACTERS:
            return f"{text} and {len(items) - index:,} more"
        text += f", {item}" if index else str(item)
    return text
