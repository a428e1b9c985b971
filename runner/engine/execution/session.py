"""The global settings of Keras and TensorFlow that a run needs while it is built and trained."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from runner.compat.tensorflow import deterministic_operations
from runner.config.schema import Config
from runner.engine.execution import devices
from runner.models.building import own_session


@contextmanager
def run_session(config: Config, builds_model: bool) -> Iterator[None]:
    """Apply a run's global settings inside the block. A script that brings its model keeps its own session."""
    with ExitStack() as stack:
        if builds_model:
            stack.enter_context(own_session(config.seed, config.training.dtype_policy))
        # Before any trace: Keras chooses its kernels by it, and some refuse it later.
        if config.training.deterministic and devices.accelerators():
            stack.enter_context(deterministic_operations())
        yield
