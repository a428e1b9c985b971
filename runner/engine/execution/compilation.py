"""Choosing how the step is run. Each choice changes the last bits, so it follows from a rule, never from a timing."""

from runner.engine.execution import devices

# Compiling takes a second or two, which short epochs don't earn back.
_XLA_MIN_EPOCH_STEPS = 200
_XLA_MIN_TABULAR_STEPS = 1_500  # in all: that model has many short epochs, and trains them to the end
_XLA_MIN_VALIDATION_BATCHES = 100  # with no gradients, it compiles sooner
# XLA's CPU code for convolutions, recurrent loops, sparse updates and random numbers is slower than TensorFlow's own.
# Dropout's numbers don't count: see `hashed_dropout`.
_SLOW_UNDER_XLA = (
    "Conv", "Depthwise", "MaxPool", "AvgPool", "While", "StatelessWhile", "ResourceScatter", "StatelessRandom"
)  # fmt: skip


def suits_xla(operations: set[str], epoch_steps: int | None, tabular_steps: int | None) -> bool:
    """Whether XLA is likely to be faster for a step with these operations, its compile time included.

    `tabular_steps` is the length of the run, if its model is `tabular` and takes no text.
    """
    is_long = (epoch_steps or 0) >= _XLA_MIN_EPOCH_STEPS or (tabular_steps or 0) >= _XLA_MIN_TABULAR_STEPS
    return is_long and _is_quick_under_xla(operations)


def validation_suits_xla(operations: set[str], batches: int) -> bool:
    """Whether the same holds for a validation of so many batches."""
    return batches >= _XLA_MIN_VALIDATION_BATCHES and _is_quick_under_xla(operations)


def _is_quick_under_xla(operations: set[str]) -> bool:
    return not devices.accelerators() and not any(op.startswith(_SLOW_UNDER_XLA) for op in operations)


def needs_determinism(operations: set[str]) -> bool:
    """Whether these operations repeat only under op determinism.

    On a CPU only sparse updates vary from run to run, and the switch slows convolutions by a third.
    """
    return bool(devices.accelerators()) or any(op.startswith("ResourceScatter") for op in operations)
