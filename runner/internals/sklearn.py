"""The trees inside scikit-learn's boosted models, which it can otherwise store only as a pickle."""

import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from runner.aliases import Array


def tree_tables(model: HistGradientBoostingRegressor) -> tuple[Array, Array, Array, Array]:
    """Return each node's column, cut, two children and value, as [trees, nodes, ...].

    A leaf is its own child. The values of the leaves that a row reaches add up to its prediction, before the link.
    """
    trees = [each.nodes for (each,) in model._predictors]
    nodes = np.stack([np.resize(tree, max(map(len, trees))) for tree in trees])
    own = np.arange(nodes.shape[1])
    children = np.stack([np.where(nodes["is_leaf"], own, nodes[side]) for side in ("left", "right")], axis=-1)
    values = nodes["value"] + model._baseline_prediction.item() / len(trees)
    return nodes["feature_idx"].astype(np.int64), nodes["num_threshold"], children, values
