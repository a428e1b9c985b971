"""Learning from held-out rows how large a regression's error is likely to be, given the inputs."""

from contextlib import AbstractContextManager

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor
from threadpoolctl import ThreadpoolController

from runner.aliases import Array
from runner.internals.sklearn import tree_tables
from runner.postprocessing.error_scale import DEPTH, ErrorTrees

_BLOCKS = 4
_MOST_TREES = 60
_MOST_FEATURES = 48
_FEWEST_ROWS = 40  # with fewer, the scale is the same everywhere
_FLOOR = 0.02  # of the mean error; the gamma loss needs errors above 0
_THREADS = ThreadpoolController()  # after the import of the trees, whose OpenMP library it has to find


def fit_trees(features: Array, errors: Array, rows: Array, *, overlap: bool) -> tuple[ErrorTrees, Array]:
    """Return trees for the errors' size, and their value for each error when fitted without its block of rows.

    As many trees are kept as help on the blocks that are left out, so where all errors are alike there are none.

    Args:
        features: [errors, features].
        errors: [errors].
        rows: The row of each error, in rising order.
        overlap: Whether neighbouring rows share their errors, as a series' windows do. Only then are blocks runs of
            rows: in a sorted table, each run is unlike the others.
    """
    distinct, ranks = np.unique(rows, return_inverse=True)
    if len(distinct) < _FEWEST_ROWS or not errors.any() or not np.isfinite(errors).all():
        return ErrorTrees.none(), np.ones(len(errors))
    sizes = np.maximum(np.abs(errors) / np.abs(errors).mean(), _FLOOR)
    columns = _telling_columns(features, sizes)
    features, blocks = features[:, columns], ranks * _BLOCKS // len(distinct) if overlap else ranks % _BLOCKS
    scales = np.ones((1 + _MOST_TREES, len(sizes)))  # by the number of trees
    with one_thread():
        for is_out in (blocks == block for block in range(_BLOCKS)):
            fitted = _boosted(_MOST_TREES, features[~is_out], sizes[~is_out])
            scales[1:, is_out] = list(fitted.staged_predict(features[is_out]))
        trees = int((sizes / scales + np.log(scales)).mean(axis=1).argmin())  # by the gamma deviance
        if not trees:
            return ErrorTrees.none(), scales[0]
        chosen, *tables = tree_tables(_boosted(trees, features, sizes))
    return ErrorTrees(columns[chosen], *tables), scales[trees]


def _boosted(trees: int, features: Array, sizes: Array) -> HistGradientBoostingRegressor:
    leaf = max(10, len(sizes) // 100)
    shape = {"max_iter": trees, "max_depth": DEPTH, "min_samples_leaf": leaf, "max_bins": 32}
    settings = {"learning_rate": 0.1, "l2_regularization": 10, "early_stopping": False}
    return HistGradientBoostingRegressor("gamma", **shape, **settings).fit(features, sizes)


def _telling_columns(features: Array, sizes: Array) -> Array:
    """Return the columns whose values, or whose distances from their mean, go most with the size of the errors."""
    logs, centred = np.log(sizes) - np.log(sizes).mean(), features - features.mean(axis=0)
    strengths = [np.abs(logs @ each) / (each.std(axis=0) + 1e-12) for each in (centred, np.abs(centred))]
    return np.sort(np.argsort(-np.maximum(*strengths), kind="stable")[:_MOST_FEATURES])


def one_thread() -> AbstractContextManager[object]:
    """Return the block in which to fit or use trees. Several threads wait for each other: for minutes, if busy."""
    limit: AbstractContextManager[object] = _THREADS.limit(limits=1, user_api="openmp")
    return limit
