"""Calibration and thresholds as functions of held-out predictions, whose true probabilities are known here."""

import numpy as np
import pytest
from scipy.special import expit, log_softmax, softmax
from sklearn import metrics

from runner.data.spec import Target
from runner.postprocessing.calibration import fit_calibration
from runner.postprocessing.held_out import HeldOut
from runner.postprocessing.threshold import fit_threshold


def target_of(classes):
    return Target("classification", (), 1 if classes == 2 else classes, tuple(range(classes)))


def draw(rows, classes, seed, spread=1.5, offset=0.0):
    """True logits, with a column for each class, and labels that follow them."""
    generator = np.random.default_rng(seed)
    logits = generator.normal(size=(rows, classes)) * spread + offset
    return logits, (logits + generator.gumbel(size=logits.shape)).argmax(1)


def as_outputs(logits):
    return logits[:, 1:] - logits[:, :1] if logits.shape[1] == 2 else logits


def held_out(logits, labels, weights=None):
    outputs = as_outputs(logits)
    actual = np.eye(logits.shape[1])[labels][:, -outputs.shape[1] :]
    weights = np.ones(len(labels)) if weights is None else weights
    return HeldOut(outputs, actual, np.broadcast_to(weights[:, None], outputs.shape), np.zeros((len(labels), 0)))


def expected_loss(outputs, true_logits):
    logits = np.c_[np.zeros(len(outputs)), outputs] if outputs.shape[1] == 1 else outputs
    return -(softmax(true_logits, 1) * log_softmax(logits, 1)).sum(1).mean()


def excess(distort, rows, classes, class_weights=None, repeats=1, **shape):
    """The mean loss on new rows after calibration, relative to that of the true probabilities."""
    new, losses = draw(5000, classes, 1000, **shape)[0], []
    for seed in range(repeats):
        logits, labels = draw(rows, classes, seed, **shape)
        fitted = fit_calibration(held_out(distort(logits), labels), target_of(classes), class_weights)
        losses.append(expected_loss(fitted.of_logits(as_outputs(distort(new))), new))
    return np.mean(losses) / expected_loss(as_outputs(new), new) - 1


@pytest.mark.parametrize("classes", [2, 7])
@pytest.mark.parametrize("factor", [0.5, 3.0])
def test_enough_rows_undo_a_wrong_scale_and_a_shift(classes, factor):
    assert excess(lambda logits: logits * factor + np.linspace(0, 1, classes), 5000, classes) < 0.002


@pytest.mark.parametrize("classes", [2, 26])
def test_a_few_rows_do_no_harm_to_true_probabilities(classes):
    assert excess(lambda logits: logits, 150, classes, repeats=20) < 0.004


def test_a_few_rows_are_enough_against_plain_overconfidence():
    assert excess(lambda logits: logits * 3, 150, 2, repeats=20) < 0.03


def test_separable_rows_do_not_make_the_model_certain():
    logits = np.c_[np.zeros(150), np.r_[np.linspace(-8, -3, 75), np.linspace(3, 8, 75)]]
    fitted = fit_calibration(held_out(logits, (logits[:, 1] > 0).astype(int)), target_of(2))
    assert 0.8 < fitted.temperature <= 1
    assert abs(fitted.bias[0]) < 0.01


def test_a_rare_class_that_the_rows_lack_keeps_its_probability():
    logits, labels = draw(150, 3, 0, offset=np.array([0, 0, -4.5]))
    fitted = fit_calibration(held_out(logits[labels != 2], labels[labels != 2]), target_of(3))
    assert abs(fitted.bias[2]) < 0.1


@pytest.mark.parametrize("class_weights", [[1, 20], [0.4, 3, 15]])
@pytest.mark.parametrize(("learned", "rows"), [(1.0, 150), (0.4, 5000)])
def test_the_shift_of_class_weights_is_undone_as_far_as_it_was_learned(class_weights, learned, rows):
    shift = np.log(class_weights)
    arguments = rows, len(shift), class_weights
    assert excess(lambda logits: logits + learned * shift, *arguments, repeats=5, offset=-shift) < 0.01


def test_only_the_proportions_of_the_rows_weights_count():
    logits, labels = draw(400, 3, 0)
    counted = fit_calibration(held_out(2 * logits[:200], labels[:200]), target_of(3))
    weighted = fit_calibration(held_out(2 * logits, labels, np.repeat([1000.0, 0.0], 200)), target_of(3))
    assert counted.temperature > 1.5
    assert (weighted.temperature, *weighted.bias) == pytest.approx((counted.temperature, *counted.bias), abs=1e-3)


SCORES = {
    "f1": metrics.f1_score,
    "f2": lambda *pair, **weights: metrics.fbeta_score(*pair, beta=2, **weights),
    "f0.5": lambda *pair, **weights: metrics.fbeta_score(*pair, beta=0.5, **weights),
    "accuracy": metrics.accuracy_score,
    "balanced_accuracy": metrics.balanced_accuracy_score,
    "mcc": metrics.matthews_corrcoef,
}


@pytest.mark.parametrize("metric", SCORES)
def test_no_other_threshold_scores_better(metric):
    logits, labels = draw(200, 2, 0, offset=np.array([0, -2]))
    rows = held_out(logits.round(), labels, np.random.default_rng(0).uniform(size=200))  # with many ties
    shares = expit(rows.predicted[:, 0])

    def score(threshold):
        return SCORES[metric](labels, shares > threshold, sample_weight=rows.weights[:, 0])

    assert score(fit_threshold(rows, metric)) == pytest.approx(max(map(score, [0, *np.unique(shares)])))


@pytest.mark.parametrize(("scores", "labels"), [([-900, -1, 4, 900], [0, 0, 1, 1]), ([-3, -2], [0, 0])])
def test_rows_that_give_no_reason_leave_the_threshold_at_a_half(scores, labels):
    assert fit_threshold(held_out(np.c_[np.zeros(len(scores)), scores], np.array(labels)), "f1") == 0.5
