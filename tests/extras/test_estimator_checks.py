"""scikit-learn's own checks of an estimator."""

from sklearn.utils.estimator_checks import parametrize_with_checks

import runner

REPEATS = {
    "check_sample_weight_equivalence_on_dense_data": "repeated rows give other folds and samples than weights do"
}


@parametrize_with_checks(
    [runner.TabularClassifier("quick"), runner.TabularRegressor("quick")], expected_failed_checks=lambda _: REPEATS
)
def test_the_estimators_pass(estimator, check):
    check(estimator)
