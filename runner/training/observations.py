"""The steps' values on their way to the hooks that observe them.

They are handed over at steps that follow from the config, never merely because a call ended or the run paused. So a
hook that adds them up, or acts on them, does the same in every run. What is still waiting goes into the checkpoint.
"""

from typing import Any

import numpy as np

from runner.engine.step_results import StepResults

_OUTPUTS = "outputs/"


class Observations:
    def __init__(self) -> None:
        self.numbers: dict[str, list[Any]] = {}  # a piece per call
        self.outputs: dict[str, list[Any]] = {}  # an array per step

    def add(self, readings: StepResults, last_step: int, rates: list[float]) -> None:
        values = {name: value for name, value in readings.values().items() if not name.startswith("_")}
        values |= {
            "step": np.arange(last_step - len(readings), last_step) + 1,
            "rows": readings.rows.astype(np.int64),
            "weight": readings.weights["loss"],
            "learning_rate": np.array(rates[: len(readings)]),
        }
        for name, piece in values.items():
            self.numbers.setdefault(name, []).append(piece)
        for name, arrays in readings.arrays.items():
            self.outputs.setdefault(name, []).extend(arrays)

    def last_step(self) -> dict[str, Any]:
        values = {name: pieces[-1][-1].item() for name, pieces in self.numbers.items()}
        return values | _as_outputs({name: arrays[-1] for name, arrays in self.outputs.items()})

    def take(self) -> dict[str, Any]:
        values = {name: np.concatenate(pieces) for name, pieces in self.numbers.items()}
        outputs = {name: _stacked(arrays) for name, arrays in self.outputs.items()}
        for array in (*values.values(), *outputs.values()):
            array.flags.writeable = False  # all hooks share them
        self.numbers, self.outputs = {}, {}
        return values | _as_outputs(outputs)

    def to_arrays(self) -> dict[str, list[Any]]:
        numbers = {f"observed/{name}": [np.concatenate(pieces)] for name, pieces in self.numbers.items()}
        return numbers | {name: list(arrays) for name, arrays in self.outputs.items()}

    def load(self, groups: dict[str, list[Any]]) -> None:
        observed = (name for name in groups if name.startswith("observed/"))
        self.numbers = {name.removeprefix("observed/"): list(groups[name]) for name in observed}
        self.outputs = {name: list(arrays) for name, arrays in groups.items() if name.startswith(_OUTPUTS)}


def _as_outputs(arrays: dict[str, Any]) -> dict[str, Any]:
    """A model's one output stands alone; several come in a dict."""
    named = {name.removeprefix(_OUTPUTS): array for name, array in arrays.items()}
    return {"outputs": named["0"] if list(named) == ["0"] else named} if named else {}


def _stacked(arrays: list[Any]) -> Any:
    if len({array.shape for array in arrays}) == 1:
        return np.stack(arrays)
    ragged = np.empty(len(arrays), object)
    for index, array in enumerate(arrays):
        ragged[index] = array
    return ragged
