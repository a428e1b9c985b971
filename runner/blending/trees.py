"""Growing forests: boosted ones by LightGBM, and extremely randomised ones by scikit-learn."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from runner.aliases import Array, JsonObject
from runner.blending.forest import NEXT_TO_ZERO, Forest, Link, Tree
from runner.blending.problem import Problem, Rows
from runner.config.blend import Kind, Trees

_BAGGED = {"bagging_fraction": 0.8, "bagging_freq": 1}
_BOOSTED: Mapping[Kind, JsonObject] = {
    "boosted": {"feature_fraction": 0.7, "min_data_in_leaf": 5},
    "random_cuts": {"extra_trees": True, "min_data_in_leaf": 4, **_BAGGED},
    "shallow": {"max_depth": 3, "min_data_in_leaf": 20, **_BAGGED},
    "subsampled": {"feature_fraction_bynode": 0.5, "min_data_in_leaf": 10, **_BAGGED},
}
_PATIENCE = 3.0  # over the learning rate: the rounds without a gain after which boosting ends
_LIGHTGBM_NAMES = ("split_feature", "threshold", "left_child", "right_child", "leaf_value")
_NO_TREE = Tree(np.zeros(0), np.zeros(0), np.zeros(0), np.zeros(0), np.zeros((1, 1)))

# Of an extremely randomised tree, which grows until its leaves are pure. These bound its size.
_MOST_ROWS, _MOST_DEPTH, _MOST_LEAVES_OF_VALUES, _MOST_TRIED = 20_000, 24, 3_000, 50
_SMOOTHING = 0.005  # the share of the prediction that is the mean, so that no class is ever impossible


def fit_forest(
    problem: Problem,
    train: Rows,
    new: Rows,
    settings: Trees,
    kind: Kind,
    seed: int,
    threads: int,
    check: Callable[[], None],
) -> tuple[Forest, Array]:
    """Return a forest, and its outputs for the `new` rows, at whose best round boosting ends. `check` may raise."""
    train, new = (
        Rows(np.where(np.abs(each.x) < NEXT_TO_ZERO, 0, each.x), each.y, each.weights) for each in (train, new)
    )
    if kind == "extra":
        return _extra_trees(problem, train, new, settings.extra_trees, seed, check)
    own = _BOOSTED[kind]
    parameters = {
        **_objective(problem),
        "learning_rate": settings.learning_rate,
        "num_leaves": settings.leaves,
        "lambda_l2": 1.0,
        "min_sum_hessian_in_leaf": 0.01,
        **own,
        "min_data_in_leaf": min(own["min_data_in_leaf"], 1 + len(train) // 20),
        "max_depth": min(own.get("max_depth", settings.depth), settings.depth),
        "seed": seed % 2**31,
        "deterministic": True,
        "force_col_wise": True,
        "feature_pre_filter": False,
        "num_threads": threads,
        "verbosity": -1,
        "boost_from_average": False,
        "use_missing": False,
    }
    return _boosted(problem, train, new, parameters, settings.rounds, check)


def _objective(problem: Problem) -> JsonObject:
    target = problem.target
    if target.is_multiclass:
        return {"objective": "multiclass", "num_class": target.outputs}
    if target.activation or target.is_count:
        return {"objective": "poisson" if target.is_count else "cross_entropy"}
    return {"objective": "l1" if problem.is_absolute else "l2"}


def _boosted(
    problem: Problem, train: Rows, new: Rows, parameters: JsonObject, rounds: int, check: Callable[[], None]
) -> tuple[Forest, Array]:
    import lightgbm

    start, is_joint = problem.start(train), problem.target.is_multiclass

    def dataset(rows: Rows, output: int) -> lightgbm.Dataset:
        y = rows.y.argmax(axis=1) if is_joint else rows.y[:, output].copy()
        first = np.tile(start, (len(y), 1)) if is_joint else np.full(len(y), start[output])
        return lightgbm.Dataset(rows.x, y, weight=rows.weights, init_score=first)

    def grow(output: int) -> lightgbm.Booster:
        stopping = lightgbm.early_stopping(round(_PATIENCE / parameters["learning_rate"]), verbose=False)
        callbacks: list[Callable[..., None]] = [stopping, lambda _: check()]
        return lightgbm.train(parameters, dataset(train, output), rounds, [dataset(new, output)], callbacks=callbacks)

    boosters = [grow(output) for output in range(1 if is_joint else len(start))]
    outputs = np.column_stack([each.predict(new.x, raw_score=True, num_threads=1) for each in boosters])
    grown = [_from_lightgbm(each.model_to_string()) for each in boosters]
    trees = [each[at] if at < len(each) else _NO_TREE for at in range(max(map(len, grown))) for each in grown]
    return Forest.of(trees, start), outputs + start


def _from_lightgbm(text: str) -> list[Tree]:
    blocks = text.partition("end of trees")[0].split("\nTree=")[1:]
    fields = (dict(line.split("=", 1) for line in block.splitlines() if "=" in line) for block in blocks)
    trees = (Tree(*(np.array(each[name].split(), float) for name in _LIGHTGBM_NAMES)) for each in fields)
    return [tree._replace(values=tree.values[:, None]) for tree in trees]


def _extra_trees(
    problem: Problem, train: Rows, new: Rows, count: int, seed: int, check: Callable[[], None]
) -> tuple[Forest, Array]:
    """Average deep trees with random cuts (Geurts, Ernst and Wehenkel, 2006). They excel where near rows are alike."""
    from sklearn.tree import ExtraTreeClassifier, ExtraTreeRegressor

    target, generator, features = problem.target, np.random.default_rng(seed), train.x.shape[1]
    link = Link.LOG if target.is_multiclass or target.is_count else Link.LOGIT if target.activation else Link.NONE
    rows = min(len(train), _MOST_ROWS)
    shape = {"max_depth": _MOST_DEPTH, "max_features": min(_MOST_TRIED, max(1, features // 2))}
    shape["min_samples_leaf"] = 1 if target.activation else 1 + rows // _MOST_LEAVES_OF_VALUES
    mean = np.average(train.y, axis=0, weights=train.weights)
    start = _SMOOTHING * (np.clip(mean, 0.01 / len(mean), 0.99) if target.activation else mean + 1e-6)
    trees, total, share = [], np.tile(start, (len(new), 1)), (1 - _SMOOTHING) / count
    for _ in range(count):
        check()
        own = train if rows == len(train) else train.take(generator.choice(len(train), rows, replace=False))
        kind, y = (ExtraTreeClassifier, own.y.argmax(axis=1)) if target.is_multiclass else (ExtraTreeRegressor, own.y)
        fitted = kind(random_state=int(generator.integers(2**31)), **shape).fit(own.x, y, own.weights)
        values = np.zeros((fitted.tree_.node_count, len(start)), np.float32)  # a class may be in none of its rows
        values[:, getattr(fitted, "classes_", slice(None))] = share * fitted.tree_.value.reshape(len(values), -1)
        trees.append(_from_scikit_learn(fitted.tree_, values))
        total += values[fitted.apply(new.x)]
    outputs = total if link == Link.NONE else np.log(total / (1 - total) if link == Link.LOGIT else total)
    return Forest.of(trees, start, link), outputs


def _from_scikit_learn(tree: Any, values: Array) -> Tree:
    is_split = tree.children_left >= 0
    numbers = np.where(is_split, is_split.cumsum() - 1, -(~is_split).cumsum())
    left, right = (numbers[each[is_split]] for each in (tree.children_left, tree.children_right))
    return Tree(tree.feature[is_split], tree.threshold[is_split], left, right, values[~is_split])
