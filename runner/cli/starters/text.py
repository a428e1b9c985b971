"""The training settings for a table with text, which follow from how much of it there is."""

import math

from runner.cli.starters import table
from runner.cli.starters.held_out import calibrate_line, folds_section
from runner.data.prepare import PreparedData
from runner.data.spec import FEATURES

_FOLDS = 5
_LEAST_STEPS = 250
_EPOCHS, _LEAST_EPOCHS = 6, 2
_MOST_TERMS = 40_000_000  # that one model reads in all its epochs; splitting texts into terms is most of a step's time


def has_text(data: PreparedData) -> bool:
    """Whether the data is a table with a column of text."""
    return data.spec.preprocessor == "table" and bool(data.spec.text_inputs)


def file_and_settings(data: PreparedData) -> tuple[str, dict[str, object]]:
    """Return the template and the values of its fields. Beside other columns, a table's own settings mostly hold."""
    rows = data.rows["train"] or 1
    terms = max(1, rows * _terms_per_row(data))
    most_epochs = max(_LEAST_EPOCHS, int(_MOST_TERMS / terms))
    if FEATURES in data.spec.inputs:
        return "table.yaml", table.settings_for(data, most_epochs)
    batch_size = 32 if rows < 1_500 else 64 if rows < 6_000 else 128 if rows < 50_000 else 512
    epochs = max(min(_EPOCHS, most_epochs), min(50, math.ceil(_LEAST_STEPS / math.ceil(rows / batch_size))))
    folds = folds_section(data, _FOLDS if terms * epochs <= _MOST_TERMS else 1)
    return "text.yaml", {"batch_size": batch_size, "epochs": epochs, "calibrate": calibrate_line(data), "folds": folds}


def _terms_per_row(data: PreparedData) -> float:
    from runner.data.sources.table.preprocessor import TablePreprocessor

    assert isinstance(data.source.preprocessor, TablePreprocessor)
    return sum(each.per_row for text in data.source.preprocessor.texts for each in text.vocabularies)
