"""What `runner init` writes for a table. The training settings follow from its size and the effort alone."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from runner.aliases import JsonObject
from runner.config.yaml_io import dump_inline
from runner.data.columns.recipe import ColumnsRecipe, column_lines
from runner.data.prepare import PreparedData
from runner.data.recipe import Effort, calibrate_line, fill_in, folds_section
from runner.data.spec import UNNAMED
from runner.data.splits import ArraySplit
from runner.plugins.registry import register_recipe

if TYPE_CHECKING:
    from runner.data.sources.table.preprocessor import TablePreprocessor

_FOLDS = {"quick": 6, "normal": 6, "best": 10}  # an even number keeps two cores busy to the end
_MOST_ROWS_FOR_FOLDS = 150_000  # beyond this, the same time is better spent on one model
_SAMPLE_ROWS = 2_000
_SPARSITY = 0.3  # over the root of the rows, as the noise in a gradient falls

# What one fold may cost in all, in about seconds of one core, for so many rows. In between, it is interpolated.
_BUDGET = {1_000: 2.0, 4_000: 8.0, 12_000: 14.0, 50_000: 20.0, _MOST_ROWS_FOR_FOLDS: 40.0, 2_000_000: 400.0}
_NETWORK_SHARE = {"quick": 0.22, "normal": 0.22, "best": 1.0}
_BOOSTING_SHARE = {"quick": 0.07, "normal": 0.09, "best": 0.3}  # for each kind of forest
_MOST_EPOCHS = {"quick": 20, "normal": 20, "best": 80}
# What one row costs, in about microseconds of one core: in itself, for each number, and for each flag.
_NETWORK_COSTS = (8.0, 0.6, 0.025)  # in an epoch
_TREE_COSTS = (0.06, 0.003, 0.0007)  # in a round, for each output

_ROUNDS = (80, 2000)  # with fewer, boosting isn't worth its time
_SMALL_TABLE, _TINY_TABLE = 8_000, 3_000
_ROWS_FOR_A_LEAF, _LEAVES = 100, (8, 31)
# Values take longer to learn than classes, which a network begins to overfit within a few passes over a small table.
_LEAST_STEPS_FOR_VALUES, _LEAST_BATCH, _EPOCHS_FOR_VALUES = 1_000, 32, 30
_MOST_ROWS_FOR_EXTRA_TREES = 25_000
_FEWEST_WIDE_INPUTS = 100
_MOST_OUTPUTS_OF_TEXT = 10  # for a blend, which scores a text once for each
_MOST_OUTPUTS = 200

_TEXT_FOLDS = {"quick": 3, "normal": 5, "best": 10}
_LEAST_TEXT_STEPS = 250
_TEXT_EPOCHS, _LEAST_TEXT_EPOCHS = 6, 2
_MOST_TERMS = 40_000_000  # that one model reads in all its epochs; splitting texts into terms is most of a step's time


@register_recipe("table")
class TableRecipe(ColumnsRecipe):
    """A blend of the model `tabular`, trees and a linear model, over folds where there is time for them."""

    rank = 2
    effort: Effort = "normal"

    def data_lines(self, data: PreparedData, given: JsonObject) -> list[str]:
        table = cast("TablePreprocessor", data.source.preprocessor)
        lines = column_lines(table, table.kinds, "number, category, date, text or image", given)
        if table.time_column:
            lines.append(f"order_by: {dump_inline(table.time_column)}  # a time series: the latest rows are held out")
        elif not given.get("group_by") and given.get("order_by") is None:
            lines.append("# For splits that don't leak, add group_by: COLUMN or order_by: COLUMN.")
        return lines

    def training(self, data: PreparedData) -> str:
        most_epochs = _MOST_EPOCHS[self.effort]
        if data.spec.text_inputs:
            terms = max(1, (data.rows["train"] or 1) * _terms_per_row(data))
            most_epochs = min(most_epochs, max(_LEAST_TEXT_EPOCHS, int(_MOST_TERMS / terms)))
            if len(data.spec.text_inputs) == len(data.spec.inputs):
                return _for_text(data, terms, most_epochs, self.effort) + _blend_section(data, self.effort)
        return _for_columns(data, most_epochs, self.effort) + _blend_section(data, self.effort)


def _for_columns(data: PreparedData, most_epochs: int, effort: Effort) -> str:
    rows, trained = _rows(data), data.rows["train"] or 1
    batch_size = 128 if rows < _SMALL_TABLE else 256 if rows < _MOST_ROWS_FOR_FOLDS else 1024
    epochs = max(1, min(_affordable(data, _NETWORK_SHARE[effort], _NETWORK_COSTS), most_epochs))
    if rows < _SMALL_TABLE and not any(target.activation for target in data.spec.targets.values()):
        batch_size, epochs = _with_enough_steps(trained, batch_size, epochs, may_add_epochs=not data.spec.text_inputs)
    steps = epochs * math.ceil(trained / batch_size)
    return fill_in(
        Path(__file__).with_name("table.yaml"),
        sparsity=float(f"{_SPARSITY / math.sqrt(trained):.2g}"),
        dropout=0.15 if rows < _SMALL_TABLE else 0.1 if rows < _MOST_ROWS_FOR_FOLDS else 0,
        ema_momentum=round(max(0.5, 1 - max(30 / steps, 0.002)), 3),
        epochs=epochs,
        batch_size=batch_size,
        monitor=_monitor_lines(data),
        calibrate=calibrate_line(data),
        folds=folds_section(data, _FOLDS[effort] if rows < _MOST_ROWS_FOR_FOLDS else 1),
    )


def _with_enough_steps(rows: int, batch_size: int, epochs: int, may_add_epochs: bool) -> tuple[int, int]:
    """Return a smaller batch, and only then more epochs, since on a small table an epoch's end costs the most."""
    while batch_size > _LEAST_BATCH and epochs * rows / batch_size < _LEAST_STEPS_FOR_VALUES:
        batch_size //= 2
    needed = math.ceil(_LEAST_STEPS_FOR_VALUES * batch_size / rows)
    return batch_size, max(epochs, min(needed, _EPOCHS_FOR_VALUES)) if may_add_epochs else epochs


def _blend_section(data: PreparedData, effort: Effort) -> str:
    """Return `blend`, unless the data suits only a network."""
    spec, rows, target = data.spec, _rows(data), data.spec.targets[UNNAMED]
    most_outputs = _MOST_OUTPUTS_OF_TEXT if spec.text_inputs else _MOST_OUTPUTS
    are_vectors = all(len(each.shape) == 1 for name, each in spec.inputs.items() if name not in spec.text_inputs)
    if "validation" not in data.splits or target.task == "custom" or target.outputs > most_outputs or not are_vectors:
        return ""
    # A network needs more rows than inputs, and most of a quick run's time.
    is_wide = sum(_inputs(data)) > max(_FEWEST_WIDE_INPUTS, rows / 2)
    network = "# - model  # the network above, which is not trained" if effort == "quick" or is_wide else "- model"
    members = [network, f"- {dump_inline(_trees(data, effort))}", "- linear"]
    title = "blend:  # predicts by a weighted mean of these; false trains the network alone"
    return "\n".join(["", title, *(f"  {each}" for each in members), ""])


def _trees(data: PreparedData, effort: Effort) -> JsonObject:
    rows, outputs = _rows(data), data.spec.targets[UNNAMED].outputs
    rounds = min(_ROUNDS[1], _affordable(data, _BOOSTING_SHARE[effort] / outputs, _TREE_COSTS))
    second = ["shallow"] if rows < _SMALL_TABLE else ["random_cuts"] if rows < _MOST_ROWS_FOR_FOLDS else []
    second += ["random_cuts"] * (rows < _TINY_TABLE)
    others = {"quick": [], "normal": second, "best": ["random_cuts", "shallow", "subsampled"]}[effort]
    kinds = ["boosted", *others] if rounds >= _ROUNDS[0] else []
    trees: JsonObject = {"name": "trees", "kinds": kinds + ["extra"] * (rows < _MOST_ROWS_FOR_EXTRA_TREES or not kinds)}
    if kinds:
        rate = np.clip(40 / rounds, 0.05 if effort == "best" or rows < _TINY_TABLE else 0.1, 0.3)
        trees |= {"rounds": int(float(f"{rounds:.2g}")), "learning_rate": round(float(rate), 2)}
        if rows < _TINY_TABLE:
            trees["leaves"] = int(np.clip(rows // _ROWS_FOR_A_LEAF, *_LEAVES))
    return trees | (
        {"extra_trees": {"quick": 30, "normal": 50, "best": 80}[effort]} if "extra" in trees["kinds"] else {}
    )


def _rows(data: PreparedData) -> int:
    return sum(count or 0 for name, count in data.rows.items() if name != "test")


def _affordable(data: PreparedData, share: float, costs: tuple[float, float, float]) -> int:
    """Return how many passes over the rows fit into a share of the budget.

    It is an estimate, never a timing, so that the same file gives the same config on every machine.
    """
    seconds = share * np.interp(_rows(data), list(_BUDGET), list(_BUDGET.values()))
    return round(float(seconds * 1e6 / ((data.rows["train"] or 1) * np.dot(costs, (1, *_inputs(data))))))


def _inputs(data: PreparedData) -> tuple[int, int]:
    """Return how many of the inputs are numbers, and how many are flags."""
    train = data.splits["train"]
    assert isinstance(train, ArraySplit)
    inputs = train.take(np.arange(0, len(train), math.ceil(len(train) / _SAMPLE_ROWS)))["x"]
    are_flags = [len(np.unique(column)) <= 2 for x in inputs.values() if x.ndim == 2 for column in x.T]
    return are_flags.count(False), are_flags.count(True)


def _monitor_lines(data: PreparedData) -> str:
    """Return the lines that say what "best" means. A classifier is judged as it will be used, once calibrated."""
    if "validation" not in data.splits:
        return ""
    if UNNAMED in data.spec.targets and data.spec.targets[UNNAMED].activation:
        return '  metrics: [accuracy, calibrated_loss]\n  monitor: val_calibrated_loss  # what "best" means\n'
    return '  monitor: val_loss  # what "best" means\n'


def _for_text(data: PreparedData, terms: float, most_epochs: int, effort: Effort) -> str:
    rows = data.rows["train"] or 1
    batch_size = 32 if rows < 1_500 else 64 if rows < 6_000 else 128 if rows < 50_000 else 512
    epochs = max(min(_TEXT_EPOCHS, most_epochs), min(50, math.ceil(_LEAST_TEXT_STEPS / math.ceil(rows / batch_size))))
    folds = folds_section(data, _TEXT_FOLDS[effort] if terms * epochs <= _MOST_TERMS else 1)
    template = Path(__file__).with_name("text.yaml")
    return fill_in(template, batch_size=batch_size, epochs=epochs, calibrate=calibrate_line(data), folds=folds)


def _terms_per_row(data: PreparedData) -> float:
    from runner.data.columns.text import TextEncoder

    features = cast("TablePreprocessor", data.source.preprocessor).encoder.features
    return sum(each.per_row for text in features if isinstance(text, TextEncoder) for each in text.vocabularies)
