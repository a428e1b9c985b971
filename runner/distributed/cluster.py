"""The workers of a run, as training sees them."""

from collections.abc import Mapping

from runner.engine.peers import Peers
from runner.errors import RunnerError, UsageError
from runner.rundir.tensor_file import Arrays


class ChiefFinished(Exception):
    """Raised in another worker once the chief has ended the run."""


class WorkerError(RunnerError):
    """A failure whose message names the worker that it concerns."""


class WorkerMismatchError(WorkerError, UsageError):
    """Bad usage, config or data on one of the workers."""


class Cluster(Peers):
    """A cluster of this process alone, which may still have several devices. `MultiWorkerCluster` has more."""

    addresses: tuple[str, ...] = ()  # for TensorFlow's own connections
    local_workers = 1  # on this machine
    own_gpus = slice(None)

    def __init__(self, distributed: bool = False) -> None:
        self.distributed = distributed  # whether to use every device

    def require_same(self, subject: str, facts: Mapping[str, object]) -> None:
        """End the run on every worker unless they all give the same facts."""

    def send_call(self, method: str, *arguments: object, arrays: Arrays | None = None) -> None:
        """On the chief, make the other workers call a method of their engines."""

    def receive_call(self) -> tuple[str, list[object]]:
        """On another worker, wait for the chief's next call. Raises `ChiefFinished` if there is none."""
        raise ChiefFinished

    def end(self, exit_code: int) -> int:
        """Leave the cluster, and return the code that this process is to exit with."""
        return exit_code
