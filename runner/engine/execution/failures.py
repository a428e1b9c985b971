"""TensorFlow's run-time errors as messages."""

from collections.abc import Iterator
from contextlib import contextmanager

import tensorflow as tf

from runner.config.schema import Config
from runner.errors import RunnerError, first_lines
from runner.plugins.user_code import is_users_fault


@contextmanager
def explaining_failures(config: Config) -> Iterator[None]:
    """Turn TensorFlow's errors inside the block into messages, unless they come from the user's code."""
    try:
        yield
    except tf.errors.OpError as error:
        if is_users_fault(error):
            raise
        raise explained(error, config) from error


@contextmanager
def explaining_memory(config: Config) -> Iterator[None]:
    """Turn running out of memory inside the block into a message."""
    try:
        yield
    except (tf.errors.ResourceExhaustedError, MemoryError) as error:
        raise explained(error, config) from error


def explained(error: BaseException, config: Config) -> RunnerError:
    """Return the error to show for one of TensorFlow's, or for a lack of memory."""
    if not isinstance(error, tf.errors.ResourceExhaustedError | MemoryError):
        return RunnerError(f"TensorFlow failed: {first_lines(error)}")
    return RunnerError(
        f"Out of memory: the model, or a batch of {config.training.batch_size}, is too big for this machine. Make the "
        "model smaller, or lower training.batch_size; optimizer.gradient_accumulation_steps makes up for that."
    )
