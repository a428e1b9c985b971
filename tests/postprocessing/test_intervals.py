"""Intervals from made-up held-out rows, whose true spread is known."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import poisson
from sklearn.ensemble import HistGradientBoostingRegressor

from runner.data.spec import Target
from runner.internals.sklearn import tree_tables
from runner.postprocessing.error_scale import DEPTH, ErrorTrees
from runner.postprocessing.held_out import HeldOut
from runner.postprocessing.intervals import around, ends_of, fewest_rows, fit_error_scale, fit_errors

VALUE = Target("regression", (), 1)


def rows(count, seed, spread=lambda x: 0.2 + 2 * (x[:, 1:2] > 0), shape=(1,), width=4):
    generator = np.random.default_rng(seed)
    x = generator.normal(size=(count, width))
    predicted = np.broadcast_to(x[:, 0].reshape(-1, *[1] * len(shape)), (count, *shape))
    actual = predicted + spread(x) * generator.normal(size=predicted.shape)
    return HeldOut(predicted, actual, np.ones(predicted.shape), x)


def bounds(parts, new, target=VALUE, coverage=0.9):
    errors = fit_errors(parts, [None] * len(parts), [target] * len(parts))
    ends = errors.quantiles(ends_of(coverage), new.predicted, [new.features] * len(parts), None)
    lower, upper = around(new.predicted, *ends)
    assert ((lower <= new.predicted) & (new.predicted <= upper)).all()
    return (lower <= new.actual) & (new.actual <= upper), upper - lower


@pytest.mark.parametrize(("folds", "coverage", "width"), [(1, 0.9, 4), (3, 0.9, 4), (1, 0.5, 100)])
def test_they_cover_the_share_and_follow_the_spread(folds, coverage, width):
    new = rows(5000, 99, width=width)
    covered, widths = bounds([rows(1800 // folds, seed, width=width) for seed in range(folds)], new, coverage=coverage)
    is_noisy = new.features[:, 1] > 0
    assert covered.mean() == pytest.approx(coverage, abs=0.03)
    assert widths[is_noisy].mean() > 4 * widths[~is_noisy].mean()


def test_quantiles_have_their_share_of_skewed_errors_below_them():
    part, new = rows(3000, 0), rows(5000, 1)
    for each in (part, new):
        each.actual[:] = each.predicted + np.square(each.actual - each.predicted)
    found = fit_errors([part], [None], [VALUE]).quantiles([0.1, 0.5, 0.9], new.predicted, [new.features], None)
    assert [(new.actual < each).mean() for each in found] == pytest.approx([0.1, 0.5, 0.9], abs=0.03)


def test_the_intervals_of_counts_with_many_zeros_start_at_0_and_end_near_the_true_quantile():
    part, new = (replace(each, predicted=np.exp(each.predicted / 2)) for each in (rows(3000, 0), rows(500, 1)))
    part.actual[:] = np.random.default_rng(0).poisson(part.predicted)
    errors = fit_errors([part], [None], [replace(VALUE, is_count=True, std=(1.0,), log_mean=(0.0,))])
    lower, upper = errors.quantiles(ends_of(0.9), new.predicted, [new.features], None)
    assert lower.min() == 0
    assert np.abs(upper - poisson.ppf(0.95, new.predicted)).mean() < 0.7


def test_the_intervals_of_folds_are_as_wide_as_those_of_one_model_with_the_same_errors():
    part, new = rows(2000, 0), rows(100, 1)
    np.testing.assert_allclose(bounds([part] * 3, new)[1], bounds([part], new)[1], rtol=0.005)


def test_a_kept_error_scale_stands_in_for_the_features():
    part, new = rows(500, 0), rows(100, 1)
    kept = fit_errors([part.without_features()], [fit_error_scale(part, VALUE)], [VALUE])
    lower, upper = kept.quantiles(ends_of(0.9), new.predicted, [new.features], None)
    np.testing.assert_array_equal(upper - lower, bounds([part], new)[1])


def test_trees_as_arrays_predict_as_scikit_learn_does():
    part, new = rows(300, 0), rows(200, 1).features
    model = HistGradientBoostingRegressor("gamma", max_iter=8, max_depth=DEPTH, min_samples_leaf=40)
    model.fit(part.features, np.abs(part.actual - part.predicted)[:, 0])
    np.testing.assert_allclose(np.exp(ErrorTrees(*tree_tables(model)).log_size(new)), model.predict(new), rtol=1e-12)


def test_few_rows_cover_the_share_on_average():
    new = rows(2000, 99)
    assert np.mean([bounds([rows(30, seed)], new)[0].mean() for seed in range(200)]) == pytest.approx(0.9, abs=0.015)


def test_errors_that_are_all_alike_get_about_one_width():
    _, widths = bounds([rows(500, 0, lambda x: 1)], rows(500, 1, lambda x: 1))
    assert widths.std() < 0.1 * widths.mean()


def test_each_step_of_a_forecast_has_its_own_width_and_gaps_do_not_count():
    def spread(x):
        return np.array([[1, 100], [2, 200], [4, 400]])

    fitted = rows(1500, 0, spread, (3, 2))
    fitted.actual[::2, 0], fitted.weights[::2, 0] = 1e6, 0
    covered, _ = bounds([fitted], rows(3000, 1, spread, (3, 2)), Target("regression", (3, 2), 2))
    assert covered.mean(axis=0) == pytest.approx(np.full((3, 2), 0.9), abs=0.03)


def test_a_model_without_errors_gets_no_width():
    exact = rows(100, 0, lambda x: 0)
    assert not bounds([exact], exact)[1].any()


def test_the_fewest_rows_have_an_error_beyond_each_end():
    assert [fewest_rows(ends_of(each)) for each in (0.5, 0.9, 0.99)] == [3, 19, 199]
