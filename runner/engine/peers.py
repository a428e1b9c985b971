"""What the engine needs from the other processes of a run."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal, TypeVar

from runner.aliases import Array
from runner.rundir.tensor_file import Arrays

if TYPE_CHECKING:
    import tensorflow as tf

Value = TypeVar("Value")


class Peers:
    """The processes that train one model together. This base class is a process that trains alone."""

    index = 0
    size = 1
    strategy: tf.distribute.Strategy | None = None  # once TensorFlow is loaded, if there are several replicas
    has_local_strategy = False  # whether it spans this process alone, so that sums over all go through `combine`

    @property
    def is_chief(self) -> bool:
        """Whether this is the process that runs the loop and writes the folder."""
        return self.index == 0

    @property
    def replicas(self) -> int:
        """The number of devices that share each batch, over all processes."""
        in_strategy = int(self.strategy.num_replicas_in_sync) if self.strategy else 1
        return in_strategy * self.size if self.has_local_strategy else in_strategy

    def broadcast(self, value: Value) -> Value:
        """Return the chief's value, in every process."""
        return value

    def gather(self, arrays: Arrays) -> Arrays:
        """On the chief, return the groups of arrays that all processes gave."""
        return arrays

    def combine(self, array: Array, how: Literal["sum", "concatenate"]) -> Array:
        """Return the sum or the concatenation of all processes' arrays, taken in their order, in every process."""
        return array
