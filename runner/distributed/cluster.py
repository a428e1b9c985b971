"""What a run asks of its fellow workers. The base class is a process that has none."""

from collections.abc import Mapping
from typing import Any, TypeVar

from runner.rundir.checkpoints import Arrays

Value = TypeVar("Value")

ORDERS = ("seek", "train", "evaluate", "reset_training_metrics", "collect_replicas", "write_variables")


class DismissedError(Exception):
    """Ends the work of a worker that isn't the chief."""


class Cluster:
    index = 0
    size = 1
    addresses: tuple[str, ...] = ()  # for TensorFlow's own connections
    neighbours = 1  # the workers on this machine
    own_gpus = slice(None)
    strategy: Any = None  # once TensorFlow is loaded, if there are several replicas

    def __init__(self, distributed: bool = False) -> None:
        self.distributed = distributed  # a lone process may still have several devices

    @property
    def is_chief(self) -> bool:
        return self.index == 0

    @property
    def replicas(self) -> int:
        return int(self.strategy.num_replicas_in_sync) if self.strategy else 1

    def tell(self, order: str, *arguments: Any, arrays: Arrays | None = None) -> None:
        """On the chief, have the others call the same method of their engines."""

    def decide(self, value: Value) -> Value:
        """The chief's value, on every worker."""
        return value

    def collect(self, arrays: Arrays) -> Arrays:
        """On the chief, the groups of all workers."""
        return arrays

    def require_same(self, subject: str, facts: Mapping[str, Any]) -> None:
        """End the run on every worker unless they all give the same."""

    def end(self, exit_code: int) -> int:
        """Returns the code that this process is to exit with."""
        return exit_code

    def follow(self, engine: object) -> None:
        """Off the chief, carry out its orders until it ends, and then raise DismissedError."""


SINGLE_PROCESS = Cluster()
