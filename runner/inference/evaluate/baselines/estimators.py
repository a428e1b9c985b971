"""Fitting a linear model and boosted trees to one target, each tuned on the validation rows."""

import copy
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge

from runner.aliases import Array
from runner.data.spec import Target
from runner.inference.evaluate.baselines.features import Matrix
from runner.postprocessing.error_trees import one_thread

Predict = Callable[[Matrix], Array]  # gives [rows, classes, labels or values]

_PENALTIES = np.geomspace(1e4, 1e-3, 11)
_PATIENCE = 2
_MOST_ROUNDS, _FEWEST_ROUNDS = 1000, 15
_ROWS_FOR_BINS = 200_000  # scikit-learn's sample
_TREE_SECONDS = 60  # as estimated from the data's size, so that the result doesn't depend on the clock


class TooLargeError(Exception):
    """A baseline would take too long."""


@dataclass(frozen=True)
class WeightedRows:
    """Encoded examples of one target."""

    x: Matrix
    y: Array  # [rows] of classes' indices, or [rows, outputs]
    weights: Array  # [rows]

    @property
    def uneven_weights(self) -> Array | None:
        """The weights, unless all are the same. With any, the trees take ten times as long to find their bins."""
        return self.weights if np.ptp(self.weights) else None

    def where(self, kept: Array) -> "WeightedRows":
        """Return the rows at which `kept` is true."""
        return self if kept.all() else WeightedRows(self.x[kept], self.y[kept], self.weights[kept])

    def joined(self, other: "WeightedRows") -> "WeightedRows":
        """Return these rows and the others."""
        x = sparse.vstack([self.x, other.x], "csr") if sparse.issparse(self.x) else np.vstack([self.x, other.x])
        return WeightedRows(x, np.concatenate([self.y, other.y]), np.concatenate([self.weights, other.weights]))

    def column(self, index: int) -> "WeightedRows":
        """Return the rows with one of their outputs as the target."""
        return replace(self, y=self.y[:, index])


class LinearBaseline:
    """Ridge or logistic regression, with the penalty that does best on the validation rows."""

    def values(self, train: WeightedRows, validation: WeightedRows, refit: WeightedRows | None) -> Predict:
        """Fit all of a regression's outputs."""

        def error(model: Ridge) -> float:
            squares = (model.predict(validation.x).reshape(validation.y.shape) - validation.y) ** 2
            return float(validation.weights @ squares.mean(axis=1))

        best = _best_of(Ridge(), [{"alpha": each} for each in _PENALTIES], train, error)
        if refit:
            best.fit(refit.x, refit.y, sample_weight=refit.weights)
        return lambda x: best.predict(x).reshape(x.shape[0], -1)

    def classes(self, train: WeightedRows, validation: WeightedRows, refit: WeightedRows | None) -> Predict:
        """Fit the probabilities of the classes in `train`, which include all in `validation`."""

        def error(model: LogisticRegression) -> float:
            right = model.predict_proba(validation.x)[
                np.arange(len(validation.y)), model.classes_.searchsorted(validation.y)
            ]
            return float(-validation.weights @ np.log(right + 1e-15))

        model = LogisticRegression(max_iter=200, warm_start=True)
        best = _best_of(model, [{"C": 1 / each} for each in _PENALTIES], train, error)
        if refit:
            best.fit(refit.x, refit.y, sample_weight=refit.weights)
        predict: Predict = best.predict_proba
        return predict


def _best_of(
    model: Ridge, settings: list[dict[str, float]], train: WeightedRows, error: Callable[[Ridge], float]
) -> Ridge:
    """Fit with each of the settings until the error has turned upwards, and return the best fit."""
    fits: list[tuple[float, Ridge]] = []
    for each in settings:
        model.set_params(**each).fit(train.x, train.y, sample_weight=train.weights)
        fits.append((error(model), copy.deepcopy(model)))
        if len(fits) - np.argmin([found for found, _ in fits]) > _PATIENCE:
            break
    return min(fits, key=lambda fit: fit[0])[1]


class TreeBaseline:
    """scikit-learn's histogram gradient boosting, with the number of rounds that does best on the validation rows."""

    def __init__(self, shape: tuple[int, ...], trees_per_round: int, fits: int, categorical: list[int]) -> None:
        rows, width = shape
        seconds = trees_per_round * (0.003 + width * (1e-4 + rows * 5e-9))
        binning = fits * width * min(rows, _ROWS_FOR_BINS) * 2e-7
        self.rounds = min(_MOST_ROUNDS, int((_TREE_SECONDS - binning) / seconds))
        if self.rounds < _FEWEST_ROUNDS:
            raise TooLargeError(f"each round would grow {trees_per_round:,} of them on {width:,} inputs")
        self.is_cut_short = False
        self._settings = {
            "max_iter": self.rounds,
            "learning_rate": float(np.clip(10 / self.rounds, 0.1, 0.3)),
            "l2_regularization": 1.0,  # without it, a rare class's leaves grow without bound
            "min_samples_leaf": int(np.clip(rows // 20, 1, 20)),
            "categorical_features": categorical or None,
            "early_stopping": True,
            "tol": 1e-5,
            "random_state": 0,
        }

    def values(self, train: WeightedRows, validation: WeightedRows, refit: WeightedRows | None) -> Predict:
        """Fit each of a regression's outputs."""
        fits = [
            self._fit(
                HistGradientBoostingRegressor(**self._settings),
                "staged_predict",
                train.column(index),
                validation.column(index),
                refit and refit.column(index),
            )
            for index in range(train.y.shape[1])
        ]
        return lambda x: np.stack([predict(x) for predict in fits], axis=1)

    def classes(self, train: WeightedRows, validation: WeightedRows, refit: WeightedRows | None) -> Predict:
        """Fit the probabilities of the classes in `train`, which include all in `validation`."""
        model = HistGradientBoostingClassifier(**self._settings)
        return self._fit(model, "staged_predict_proba", train, validation, refit)

    def _fit(
        self,
        model: HistGradientBoostingRegressor,
        stages: str,
        train: WeightedRows,
        validation: WeightedRows,
        refit: WeightedRows | None,
    ) -> Predict:
        held_out = {"X_val": validation.x, "y_val": validation.y, "sample_weight_val": validation.weights}
        with one_thread():
            model.fit(train.x, train.y, sample_weight=train.uneven_weights, **held_out)
        best = int(np.argmax(model.validation_score_[1:]))  # scikit-learn also keeps the rounds after it
        self.is_cut_short |= model.n_iter_ == self.rounds
        if refit:
            model.set_params(early_stopping=False, max_iter=best + 1)
            with one_thread():
                model.fit(refit.x, refit.y, sample_weight=refit.uneven_weights)

        def predict(x: Matrix) -> Array:
            with one_thread():
                return np.asarray(next(islice(getattr(model, stages)(x), best, None)))

        return predict


def fit_target(
    estimator: LinearBaseline | TreeBaseline,
    target: Target,
    train: WeightedRows,
    validation: WeightedRows,
    refits: bool,
) -> Predict:
    """Fit a baseline to a target of any task but a custom one. If it `refits`, its last fit is to all the rows."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # the validation rows judge each fit as it is
        warnings.filterwarnings("ignore", "The number of unique classes")
        if target.task == "classification":
            return _fit_classes(estimator, max(2, target.outputs), train, validation, refits)
        if target.task == "multilabel":
            labels = range(train.y.shape[1])
            fits = [_fit_classes(estimator, 2, train.column(i), validation.column(i), refits) for i in labels]
            return lambda x: np.stack([predict(x)[:, 1] for predict in fits], axis=1)
        mean, std = train.y.mean(axis=0), np.where(np.ptp(train.y, axis=0), train.y.std(axis=0), 1)
        train, validation = (replace(each, y=(each.y - mean) / std) for each in (train, validation))
        predict = estimator.values(train, validation, train.joined(validation) if refits else None)
        return lambda x: predict(x) * std + mean


def _fit_classes(
    estimator: LinearBaseline | TreeBaseline, classes: int, train: WeightedRows, validation: WeightedRows, refits: bool
) -> Predict:
    """Fit a classifier that also has a little probability for the classes that its training rows lack."""
    seen = np.unique(train.y).astype(int)
    known = validation.where(np.isin(validation.y, seen))
    refit = train.joined(known) if refits else None
    predict = estimator.classes(train, known if len(known.y) else train, refit) if len(seen) > 1 else None

    def probabilities(x: Matrix) -> Array:
        found = np.zeros((x.shape[0], classes))
        found[:, seen] = predict(x) if predict else 1.0
        return np.asarray((found * len(train.y) + 1 / classes) / (len(train.y) + 1))

    return probabilities
