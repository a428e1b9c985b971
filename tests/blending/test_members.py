"""The members that are fitted in one go, beside the libraries that they stand for."""

import keras
import lightgbm
import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

from runner.blending.linear import fit_path
from runner.blending.problem import Problem, Rows
from runner.blending.trees import fit_forest
from runner.blending.weights import select
from runner.config.blend import Trees
from runner.data.spec import Target

TARGETS = {
    "two classes": Target("classification", (), 1),
    "four classes": Target("classification", (), 4),
    "two values": Target("regression", (2,), 2),
    "labels": Target("multilabel", (2,), 2),
    "count": Target("regression", (), 1, is_count=True),
}


def rows_of(name, count=300, seed=0):
    generator, target = np.random.default_rng(seed), TARGETS[name]
    x = generator.normal(size=(count, 4)).astype("float32")
    x[:, 3] = generator.integers(-1, 2, count)
    scores = x[:, : target.outputs] + x[:, 3:] + generator.normal(size=(count, target.outputs)) / 2
    y = {
        "two classes": scores > 0,
        "four classes": np.eye(4)[scores.argmax(axis=1)],
        "labels": scores > 0,
        "count": generator.poisson(np.exp(scores / 2)),
    }.get(name, scores)
    return Rows(x, y.astype("float32"), np.ones(count, "float32"))


def in_keras(candidate, x):
    inputs = keras.Input(x.shape[1:])
    uses = ("run", "graph", "keras")
    ours, *portable = (keras.Model(inputs, candidate.layers(inputs, "member", use))(x).numpy() for use in uses)
    assert all(np.array_equal(ours, each) for each in portable)
    return ours


@pytest.mark.parametrize("kind", ["boosted", "extra"])
@pytest.mark.parametrize("name", TARGETS)
def test_keras_layers_give_what_the_tree_library_does(name, kind):
    problem, train, new = Problem(TARGETS[name]), rows_of(name), rows_of(name, seed=1)
    settings = Trees(rounds=25, depth=4, extra_trees=8)
    forest, by_library = fit_forest(problem, train, new, settings, kind, 0, 1, lambda: None)
    assert in_keras(forest, new.x) == pytest.approx(by_library, abs=2e-3 if kind == "extra" else 1e-5)
    constant = np.broadcast_to(problem.start(train), by_library.shape)
    assert kind == "extra" or problem.cost(by_library, new)[0] < problem.cost(constant, new)[0] - 0.05


def test_a_value_on_a_cut_goes_the_way_that_lightgbm_sends_it(monkeypatch):
    boosters, train = [], lightgbm.train
    monkeypatch.setattr(lightgbm, "train", lambda *a, **k: boosters.append(train(*a, **k)) or boosters[-1])
    rows = rows_of("two classes")
    forest, _ = fit_forest(Problem(TARGETS["two classes"]), rows, rows, Trees(rounds=5), "boosted", 0, 1, lambda: None)
    cuts = forest.cuts[(np.abs(forest.cuts) < 100) & (np.abs(forest.cuts) > 1e-6)]
    x = np.repeat(np.r_[cuts, np.nextafter(cuts, np.float32(9))][:, None], 4, axis=1)
    assert in_keras(forest, x)[:, 0] == pytest.approx(boosters[0].predict(x, raw_score=True) + forest.start, abs=1e-5)


def test_the_linear_member_is_scikit_learns_ridge_and_logistic_regression():
    for name, reference in (("two values", Ridge(100)), ("two classes", LogisticRegression(C=0.01, tol=1e-8))):
        rows = rows_of(name)
        ours = dict(fit_path(Problem(TARGETS[name]), rows, lambda: None))["ridge100"]
        reference.fit((rows.x - rows.x.mean(axis=0)) / rows.x.std(axis=0), rows.y.squeeze())
        assert ours.kernel * rows.x.std(axis=0)[:, None] == pytest.approx(reference.coef_.T, abs=2e-3)


def test_selection_mixes_what_errs_differently_and_drops_what_is_useless():
    generator = np.random.default_rng(0)
    errors = {"a": generator.normal(size=5000), "b": 2 * generator.normal(size=5000), "biased": np.full(5000, 9.0)}
    weights = select(errors, lambda mean: float(np.mean(mean**2)))
    assert weights == pytest.approx({"a": 0.8, "b": 0.2}, abs=0.04)  # by the inverse of the variances
