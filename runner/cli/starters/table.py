"""The training settings for a table, which follow from its size."""

import math

from runner.data.prepare import PreparedData

_STEPS = 3_000


def settings_for(data: PreparedData) -> dict[str, object]:
    """Return the values of the fields in table.yaml."""
    rows = data.rows["train"] or 0
    batch_size = 64 if rows < 2_000 else 256
    epochs = min(100, max(4, _STEPS // math.ceil(rows / batch_size)))
    return {"batch_size": batch_size, "epochs": epochs}
