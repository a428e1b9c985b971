"""Metrics that Keras lacks, or computes otherwise than scikit-learn. Each keeps one array of sums in double precision.

All take a row for each example and a column for each class, label or value.
"""

from typing import Literal

import keras
import numpy as np
import tensorflow as tf

from runner.aliases import Array, Tensor

Average = Literal["macro", "micro", "weighted"]
_divide = tf.math.divide_no_nan


class Accumulator(keras.metrics.Metric):
    """A metric whose state is one array of sums."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.sums = self.add_variable(shape, "zeros", dtype="float64", name="sums")

    def update_state(self, y_true: Tensor, y_pred: Tensor, sample_weight: Tensor | None = None) -> None:
        """Add a batch: labels and predictions are [rows, columns], and weights are [rows] or likewise."""
        labels, predictions = tf.cast(y_true, tf.float64), tf.cast(y_pred, tf.float64)
        weights = tf.ones_like(labels[:, 0]) if sample_weight is None else tf.cast(sample_weight, tf.float64)
        self.sums.value.assign_add(self.count(labels, predictions, tf.reshape(weights, (tf.shape(labels)[0], -1))))

    def count(self, labels: Tensor, predictions: Tensor, weights: Tensor) -> Tensor:
        """Return what a batch adds to the sums."""
        raise NotImplementedError


class ConfusionScore(Accumulator):
    """Precision, recall or F-beta. Without a threshold, the likeliest class is the prediction."""

    def __init__(self, kind: str, columns: int, threshold: float | None, average: Average, beta: float) -> None:
        super().__init__((3, columns))
        self.kind, self.threshold, self.average, self.beta = kind, threshold, average, beta

    def count(self, labels: Tensor, predictions: Tensor, weights: Tensor) -> Tensor:
        if self.threshold is None:
            chosen = tf.one_hot(tf.argmax(predictions, -1), predictions.shape[-1], dtype=tf.float64)
        else:
            chosen = tf.cast(predictions > self.threshold, tf.float64)
        return tf.reduce_sum(tf.stack([chosen * labels, chosen, labels]) * weights, axis=1)  # [3, columns]

    def result(self) -> Tensor:
        sums = tf.reduce_sum(self.sums.value, 1, keepdims=True) if self.average == "micro" else self.sums.value
        hits, predicted, actual = tf.unstack(sums)
        if self.kind == "f":
            scores = _divide((1 + self.beta**2) * hits, self.beta**2 * actual + predicted)
        else:
            scores = _divide(hits, predicted if self.kind == "precision" else actual)
        if self.average == "weighted":
            shares = actual
        else:  # like scikit-learn, leave out a class, but not a label, that neither occurs nor is predicted
            shares = tf.cast(actual + predicted > 0, tf.float64) if self.threshold is None else tf.ones_like(actual)
        return _divide(tf.reduce_sum(scores * shares), tf.reduce_sum(shares))


class BinnedAuc(Accumulator):
    """The area under the ROC curve, for training, where keeping every prediction would bloat the checkpoints.

    The bins are even in the log-odds, since a trained model's probabilities crowd against 0 and 1.
    """

    BINS = 1024
    LIMIT = 16.0

    def __init__(self, columns: int) -> None:
        super().__init__((columns * self.BINS, 2))
        self.columns = columns

    def count(self, labels: Tensor, predictions: Tensor, weights: Tensor) -> Tensor:
        odds = tf.clip_by_value(tf.math.log(predictions) - tf.math.log1p(-predictions), -self.LIMIT, self.LIMIT)
        bins = tf.clip_by_value(tf.cast((odds / self.LIMIT + 1) / 2 * self.BINS, tf.int32), 0, self.BINS - 1)
        counts = tf.stack([(1 - labels) * weights, labels * weights], -1)  # [rows, columns, 2]
        return tf.math.unsorted_segment_sum(counts, bins + tf.range(self.columns) * self.BINS, self.columns * self.BINS)

    def result(self) -> Tensor:
        negatives, positives = tf.unstack(tf.reshape(self.sums.value, (self.columns, self.BINS, 2)), axis=-1)
        ranked_right = tf.reduce_sum(positives * (tf.cumsum(negatives, 1) - negatives / 2), 1)
        pairs = tf.reduce_sum(negatives, 1) * tf.reduce_sum(positives, 1)
        return tf.reduce_sum(_divide(ranked_right, pairs)) / tf.reduce_sum(tf.cast(pairs > 0, tf.float64))


class CalibratedLoss(Accumulator):
    """The log loss that is left at the best temperature (Berta, Holzmüller, Jordan and Bach, 2025).

    The plain loss turns upwards as soon as a model grows too sure of itself, while it may still be learning to tell
    the classes apart. Calibration undoes the first, so this is the better measure to choose a checkpoint by.
    """

    SCALES = 2.0 ** np.arange(-4, 1.6, 0.5)  # of the logits

    def __init__(self, is_multiclass: bool, takes_logits: bool) -> None:
        super().__init__((len(self.SCALES) + 1,))
        self.is_multiclass, self.takes_logits = is_multiclass, takes_logits

    def count(self, labels: Tensor, predictions: Tensor, weights: Tensor) -> Tensor:
        labels, predictions = tf.cast(labels, tf.float32), tf.cast(predictions, tf.float32)  # for speed
        logits = self.SCALES.astype("float32")[:, None, None] * self._logits(predictions)  # [scales, rows, columns]
        if self.is_multiclass:
            losses = -tf.reduce_sum(labels * tf.nn.log_softmax(logits), -1, keepdims=True)
        else:
            losses = tf.nn.softplus(logits) - labels * logits
        counted = tf.concat([losses, tf.ones_like(losses[:1])], 0)
        return tf.reduce_sum(tf.cast(counted, tf.float64) * weights, (1, 2))

    def result(self) -> Tensor:
        """Return the least value of a parabola through the best scale and its neighbours."""
        losses = _divide(self.sums.value[:-1], self.sums.value[-1])
        middle = tf.clip_by_value(tf.argmin(losses), 1, len(self.SCALES) - 2)
        left, centre, right = tf.unstack(tf.gather(losses, middle + np.arange(-1, 2)), 3)
        slope, bend = (right - left) / 2, left - 2 * centre + right
        is_inside = (centre <= left) & (centre <= right)
        return tf.where(is_inside, centre - _divide(slope**2, 2 * bend), tf.reduce_min(losses))

    def _logits(self, predictions: Tensor) -> Tensor:
        if self.takes_logits:
            return predictions
        limits = np.finfo("float32")
        logs = tf.math.log(tf.maximum(predictions, limits.tiny))
        return logs if self.is_multiclass else logs - tf.math.log(tf.maximum(1 - predictions, limits.eps))


def exact_auc(labels: Array, scores: Array, weights: Array) -> float:
    """Return the mean AUC, each against the rest, of the classes that have both kinds of example."""
    from sklearn.metrics import roc_auc_score

    if not np.isfinite(scores).all():
        return float("nan")
    weights = np.broadcast_to(weights.reshape(len(labels), -1), labels.shape)
    areas = [
        roc_auc_score(column, ranking, sample_weight=weight)
        for column, ranking, weight in zip(labels.T, scores.T, weights.T, strict=True)
        if len(np.unique(column[weight > 0])) == 2
    ]
    return float(np.mean(areas)) if areas else float("nan")


class MomentScore(Accumulator):
    """R², RMSE or a correlation. In single precision, a large mean would swallow the variance."""

    def __init__(self, kind: str, columns: int) -> None:
        super().__init__((7, columns))
        self.kind = kind

    def count(self, labels: Tensor, predictions: Tensor, weights: Tensor) -> Tensor:
        y, p = labels, predictions
        return tf.reduce_sum(tf.stack([tf.ones_like(y), y, p, y * y, p * p, y * p, (y - p) ** 2]) * weights, axis=1)

    def result(self) -> Tensor:
        _, y, p, yy, pp, yp, error = tf.unstack(self.sums.value / self.sums.value[0])
        if self.kind == "rmse":
            return tf.sqrt(tf.reduce_mean(error))
        spread_y, spread_p, covariance = yy - y * y, pp - p * p, yp - y * p
        if self.kind == "r2":
            return tf.reduce_mean(tf.where(spread_y > 0, 1 - error / spread_y, tf.cast(error == 0, tf.float64)))
        if self.kind == "pearson":
            return tf.reduce_mean(covariance / tf.sqrt(spread_y * spread_p))
        return tf.reduce_mean(2 * covariance / (spread_y + spread_p + (y - p) ** 2))
