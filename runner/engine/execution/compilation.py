"""Choosing how the step is run. Each choice changes the last bits, so it follows from a rule, never from a timing."""

import math

from runner.engine.execution import devices

# Compiling takes a second or two, which short epochs don't earn back.
_XLA_MIN_EPOCH_STEPS = 200
_XLA_MIN_TABULAR_STEPS = 1_500  # in all: that model has many short epochs, and trains them to the end
_XLA_MIN_SCRIPT_STEPS = 3_000  # in all. A callback on each batch makes a call of each step, which XLA starts sooner
_XLA_MIN_VALIDATION_BATCHES = 100  # with no gradients, it compiles sooner
# XLA's CPU code for convolutions, recurrent loops, sparse updates and random numbers is slower than TensorFlow's own.
# Dropout's numbers don't count: see `hashed_dropout`.
_SLOW_UNDER_XLA = (
    "Conv", "Depthwise", "MaxPool", "AvgPool", "While", "StatelessWhile", "ResourceScatter", "StatelessRandom"
)  # fmt: skip


def suits_xla(operations: set[str], epoch_steps: int | None, total_steps: int | None, model: str) -> bool:
    """Whether XLA is likely to be faster for a step with these operations, its compile time included."""
    fewest = {"tabular": _XLA_MIN_TABULAR_STEPS, "script": _XLA_MIN_SCRIPT_STEPS}.get(model, math.inf)
    is_long = (epoch_steps or 0) >= _XLA_MIN_EPOCH_STEPS or (total_steps or 0) >= fewest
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
