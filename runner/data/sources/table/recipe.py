"""What `runner init` writes for a table. The training settings follow from its size alone."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from runner.aliases import JsonObject
from runner.config.yaml_io import dump_inline
from runner.data.columns.recipe import ColumnsRecipe, column_lines
from runner.data.prepare import PreparedData
from runner.data.recipe import calibrate_line, fill_in, folds_section
from runner.data.spec import FEATURES, UNNAMED
from runner.data.splits import ArraySplit
from runner.plugins.registry import register_recipe

if TYPE_CHECKING:
    from runner.data.sources.table.preprocessor import TablePreprocessor

_FOLDS = 6  # an even number keeps two cores busy to the end
_MOST_ROWS_FOR_FOLDS = 150_000  # beyond this, the same time is better spent on one model
_MOST_EPOCHS = 100
_SAMPLE_ROWS = 2_000
_SPARSITY = 0.3  # over the root of the rows, as the noise in a gradient falls

# What one row costs to train on, in about microseconds of one core: for the layers, and for each input.
_ROW_COST, _NUMBER_COST, _FLAG_COST = 8.0, 0.6, 0.025
# What one model may cost in all, in about seconds of one core, for so many rows. In between, it is interpolated.
_BUDGET = {1_000: 2.0, 4_000: 8.0, 12_000: 14.0, 50_000: 20.0, _MOST_ROWS_FOR_FOLDS: 40.0, 2_000_000: 400.0}

_TEXT_FOLDS = 5
_LEAST_TEXT_STEPS = 250
_TEXT_EPOCHS, _LEAST_TEXT_EPOCHS = 6, 2
_MOST_TERMS = 40_000_000  # that one model reads in all its epochs; splitting texts into terms is most of a step's time


@register_recipe("table")
class TableRecipe(ColumnsRecipe):
    """The model `tabular`, over folds where there is time for them."""

    rank = 2

    def data_lines(self, data: PreparedData, given: JsonObject) -> list[str]:
        table = cast("TablePreprocessor", data.source.preprocessor)
        lines = column_lines(table, table.kinds, "number, category, date or text", given)
        if table.time_column:
            lines.append(f"order_by: {dump_inline(table.time_column)}  # a time series: the latest rows are held out")
        elif not given.get("group_by") and given.get("order_by") is None:
            lines.append("# For splits that don't leak, add group_by: COLUMN or order_by: COLUMN.")
        return lines

    def training(self, data: PreparedData) -> str:
        if not data.spec.text_inputs:
            return _for_columns(data, _MOST_EPOCHS)
        terms = max(1, (data.rows["train"] or 1) * _terms_per_row(data))
        most_epochs = max(_LEAST_TEXT_EPOCHS, int(_MOST_TERMS / terms))
        return _for_columns(data, most_epochs) if FEATURES in data.spec.inputs else _for_text(data, terms, most_epochs)


def _for_columns(data: PreparedData, most_epochs: int) -> str:
    rows = sum(count or 0 for name, count in data.rows.items() if name != "test")
    trained = data.rows["train"] or 1
    batch_size = 128 if rows < 8_000 else 256 if rows < _MOST_ROWS_FOR_FOLDS else 1024
    affordable = round(_budget(rows) * 1e6 / (trained * _row_cost(data)))
    epochs = max(1, min(affordable, most_epochs, _MOST_EPOCHS))
    steps = epochs * math.ceil(trained / batch_size)
    return fill_in(
        Path(__file__).with_name("table.yaml"),
        sparsity=float(f"{_SPARSITY / math.sqrt(trained):.2g}"),
        dropout=0.15 if rows < 8_000 else 0.1 if rows < _MOST_ROWS_FOR_FOLDS else 0,
        ema_momentum=round(max(0.5, 1 - max(30 / steps, 0.002)), 3),
        epochs=epochs,
        batch_size=batch_size,
        monitor=_monitor_lines(data),
        calibrate=calibrate_line(data),
        folds=folds_section(data, _FOLDS if rows < _MOST_ROWS_FOR_FOLDS else 1),
    )


def _budget(rows: int) -> float:
    return float(np.interp(rows, list(_BUDGET), list(_BUDGET.values())))


def _row_cost(data: PreparedData) -> float:
    """Return an estimate, never a timing, so that the same file gives the same config on every machine."""
    train = data.splits["train"]
    assert isinstance(train, ArraySplit)
    inputs = train.take(np.arange(0, len(train), math.ceil(len(train) / _SAMPLE_ROWS)))["x"]
    columns = inputs[FEATURES if FEATURES in inputs else UNNAMED].T
    return _ROW_COST + sum(_NUMBER_COST if len(np.unique(each)) > 2 else _FLAG_COST for each in columns)


def _monitor_lines(data: PreparedData) -> str:
    """Return the lines that say what "best" means. A classifier is judged as it will be used, once calibrated."""
    if "validation" not in data.splits:
        return ""
    if UNNAMED in data.spec.targets and data.spec.targets[UNNAMED].activation:
        return '  metrics: [accuracy, calibrated_loss]\n  monitor: val_calibrated_loss  # what "best" means\n'
    return '  monitor: val_loss  # what "best" means\n'


def _for_text(data: PreparedData, terms: float, most_epochs: int) -> str:
    rows = data.rows["train"] or 1
    batch_size = 32 if rows < 1_500 else 64 if rows < 6_000 else 128 if rows < 50_000 else 512
    epochs = max(min(_TEXT_EPOCHS, most_epochs), min(50, math.ceil(_LEAST_TEXT_STEPS / math.ceil(rows / batch_size))))
    folds = folds_section(data, _TEXT_FOLDS if terms * epochs <= _MOST_TERMS else 1)
    template = Path(__file__).with_name("text.yaml")
    return fill_in(template, batch_size=batch_size, epochs=epochs, calibrate=calibrate_line(data), folds=folds)


def _terms_per_row(data: PreparedData) -> float:
    from runner.data.columns.text import TextEncoder

    features = cast("TablePreprocessor", data.source.preprocessor).encoder.features
    return sum(each.per_row for text in features if isinstance(text, TextEncoder) for each in text.vocabularies)
