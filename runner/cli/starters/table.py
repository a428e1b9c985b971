"""The training settings for a table, which follow from its size and width alone."""

import math

import numpy as np

from runner.cli.starters.held_out import calibrate_line, folds_section
from runner.data.prepare import PreparedData
from runner.data.spec import FEATURES, UNNAMED
from runner.data.splits import ArraySplit

_FOLDS = 6  # an even number keeps two cores busy to the end
_MOST_ROWS_FOR_FOLDS = 150_000  # beyond this, the same time is better spent on one model
_MOST_EPOCHS = 100
_SAMPLE_ROWS = 2_000
_SPARSITY = 0.3  # over the root of the rows, as the noise in a gradient falls

# What one row costs to train on, in about microseconds of one core: for the layers, and for each input.
_ROW_COST, _NUMBER_COST, _FLAG_COST = 8.0, 0.6, 0.025
# What one model may cost in all, in about seconds of one core, for so many rows. In between, it is interpolated.
_BUDGET = {1_000: 2.0, 4_000: 8.0, 12_000: 14.0, 50_000: 20.0, _MOST_ROWS_FOR_FOLDS: 40.0, 2_000_000: 400.0}


def settings_for(data: PreparedData, most_epochs: int = _MOST_EPOCHS) -> dict[str, object]:
    """Return the values of the fields in table.yaml."""
    rows = sum(count or 0 for name, count in data.rows.items() if name != "test")
    trained = data.rows["train"] or 1
    batch_size = 128 if rows < 8_000 else 256 if rows < _MOST_ROWS_FOR_FOLDS else 1024
    affordable = round(_budget(rows) * 1e6 / (trained * _row_cost(data)))
    epochs = max(1, min(affordable, most_epochs, _MOST_EPOCHS))
    steps = epochs * math.ceil(trained / batch_size)
    return {
        "sparsity": float(f"{_SPARSITY / math.sqrt(trained):.2g}"),
        "dropout": 0.15 if rows < 8_000 else 0.1 if rows < _MOST_ROWS_FOR_FOLDS else 0,
        "ema_momentum": round(max(0.5, 1 - max(30 / steps, 0.002)), 3),
        "epochs": epochs,
        "batch_size": batch_size,
        "monitor": _monitor_lines(data),
        "calibrate": calibrate_line(data),
        "folds": folds_section(data, _FOLDS if rows < _MOST_ROWS_FOR_FOLDS else 1),
    }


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
