"""Training: setting a run up, the loop, checkpointing and resuming.

Importing the package registers every built-in component, without loading TensorFlow.
"""

from runner import models
from runner.data import sources
from runner.hooks import builtin
from runner.training.rates import schedules

__all__ = ["builtin", "models", "schedules", "sources"]
