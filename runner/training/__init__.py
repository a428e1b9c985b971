"""Training: the loop, and all that leads up to it. Only `engine` imports TensorFlow.

Importing the package registers every built-in component.
"""

from runner import data, hooks, models
from runner.training import schedules

__all__ = ["data", "hooks", "models", "schedules"]
