"""Choosing how the step is run. Each choice changes the last bits, so it follows from a rule, never from a timing."""

from runner.engine.execution import devices

# Compiling takes a second or two, which short epochs don't earn back.
_XLA_MIN_EPOCH_STEPS = 200
# XLA's CPU code for convolutions, recurrent loops, sparse updates and random numbers is slower than TensorFlow's own.
# Dropout's numbers don't count: see `hashed_dropout`.
_SLOW_UNDER_XLA = (
    "Conv", "Depthwise", "MaxPool", "AvgPool", "While", "StatelessWhile", "ResourceScatter", "StatelessRandom"
)  # fmt: skip


def suits_xla(operations: set[str], epoch_steps: int | None) -> bool:
    """Whether XLA is likely to be faster for a step with these operations, its compile time included."""
    worth_it = (epoch_steps or 0) >= _XLA_MIN_EPOCH_STEPS and not devices.accelerators()
    return worth_it and not any(op.startswith(_SLOW_UNDER_XLA) for op in operations)


def needs_determinism(operations: set[str]) -> bool:
    """Whether these operations repeat only under op determinism.

    On a CPU only sparse updates vary from run to run, and the switch slows convolutions by a third.
    """
    return bool(devices.accelerators()) or any(op.startswith("ResourceScatter") for op in operations)
