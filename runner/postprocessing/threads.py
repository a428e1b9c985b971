"""Keeping scikit-learn's trees to one thread. Several wait for each other: for minutes, on a busy machine."""

from contextlib import AbstractContextManager

import sklearn.ensemble  # noqa: F401  (loads the OpenMP library, which the controller has to find)
from threadpoolctl import ThreadpoolController

_THREADS = ThreadpoolController()


def one_thread() -> AbstractContextManager[object]:
    """Return the block in which to fit or use the trees."""
    limit: AbstractContextManager[object] = _THREADS.limit(limits=1, user_api="openmp")
    return limit
