"""The steps' values on their way to the hooks that observe them.

They are handed over at steps that follow from the config, never merely because a call ended or the run paused. So a
hook that adds them up, or acts on them, does the same in every run. What is still waiting goes into the checkpoint.
"""

import numpy as np

from runner.aliases import Array
from runner.engine.step_results import StepResults
from runner.rundir.tensor_file import Arrays

_OUTPUTS = "outputs/"


class Observations:
    """The values of the steps since the last delivery."""

    def __init__(self) -> None:
        self.numbers: dict[str, list[Array]] = {}  # a piece per call
        self.outputs: dict[str, list[Array]] = {}  # an array per step

    def add(self, results: StepResults, last_step: int, rates: list[float]) -> None:
        """Add the steps of one compiled call."""
        values = {name: value for name, value in results.values().items() if not name.startswith("_")}
        values |= {
            "step": np.arange(last_step - len(results), last_step) + 1,
            "rows": results.rows.astype(np.int64),
            "weight": results.weights["loss"],
            "learning_rate": np.array(rates[: len(results)]),
        }
        for name, piece in values.items():
            self.numbers.setdefault(name, []).append(piece)
        for name, arrays in results.arrays.items():
            self.outputs.setdefault(name, []).extend(arrays)

    def last_step(self) -> dict[str, object]:
        """Return the values of the latest step."""
        values = {name: pieces[-1][-1].item() for name, pieces in self.numbers.items()}
        return values | _as_outputs({name: arrays[-1] for name, arrays in self.outputs.items()})

    def take(self) -> dict[str, object]:
        """Return an array for each value, with an entry per step, and forget them."""
        values = {name: np.concatenate(pieces) for name, pieces in self.numbers.items()}
        outputs = {name: _stacked(arrays) for name, arrays in self.outputs.items()}
        for array in (*values.values(), *outputs.values()):
            array.flags.writeable = False  # all hooks share them
        self.numbers, self.outputs = {}, {}
        return values | _as_outputs(outputs)

    def to_arrays(self) -> Arrays:
        """Return the values as groups of a checkpoint."""
        numbers = {f"observed/{name}": [np.concatenate(pieces)] for name, pieces in self.numbers.items()}
        return numbers | {name: list(arrays) for name, arrays in self.outputs.items()}

    def load(self, groups: Arrays) -> None:
        """Take the values back from a checkpoint."""
        observed = (name for name in groups if name.startswith("observed/"))
        self.numbers = {name.removeprefix("observed/"): list(groups[name]) for name in observed}
        self.outputs = {name: list(arrays) for name, arrays in groups.items() if name.startswith(_OUTPUTS)}


def _as_outputs(arrays: dict[str, Array]) -> dict[str, object]:
    """Return the value `outputs`: a model's one output alone, or several in a dict."""
    named = {name.removeprefix(_OUTPUTS): array for name, array in arrays.items()}
    return {"outputs": named["0"] if list(named) == ["0"] else named} if named else {}


def _stacked(arrays: list[Array]) -> Array:
    if len({array.shape for array in arrays}) == 1:
        return np.stack(arrays)
    ragged = np.empty(len(arrays), object)
    for index, array in enumerate(arrays):
        ragged[index] = array
    return ragged
