"""The training settings for a series, which follow from the number of its windows."""

from runner.data.prepare import PreparedData

_EPOCHS = 20
_STEPS_PER_EPOCH = (15, 200)  # the least and the most


def settings_for(data: PreparedData) -> dict[str, object]:
    """Return the values of the fields in series.yaml."""
    windows = data.rows["train"] or 0
    batch_size = 16 if windows < 1_000 else 64
    return {"batch_size": batch_size, "epochs": _EPOCHS}
