"""The training settings for a series, which follow from the number of its windows."""

import math

from runner.data.prepare import PreparedData

_FEW_WINDOWS, _MANY_WINDOWS = 1_000, 50_000


def settings_for(data: PreparedData) -> dict[str, object]:
    """Return the values of the fields in series.yaml. Windows overlap, so an epoch needn't see all of them."""
    windows = data.rows["train"] or 0
    batch_size, epochs, most_steps = (
        (16, 20, 120) if windows < _FEW_WINDOWS else (32, 10, 130) if windows < _MANY_WINDOWS else (64, 8, 250)
    )
    batches = math.ceil(windows / batch_size)
    steps = math.ceil(batches / math.ceil(batches / most_steps))  # so that a pass is cut into equal epochs
    return {"batch_size": batch_size, "epochs": epochs, "steps_per_epoch": steps}
