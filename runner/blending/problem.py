"""What a blend's members are to predict, and how their predictions are judged."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import expit, log_softmax, softmax

from runner.aliases import Array
from runner.config.schema import Named
from runner.data.spec import Target
from runner.plugins.names import name_key
from runner.postprocessing.held_out import HeldOut

_ABSOLUTE = ("mae", "meanabsoluteerror", "huber", "logcosh")
_LEAST_SHARE = 1e-12


@dataclass(frozen=True)
class Rows:
    """Examples as the members take them."""

    x: Array  # [rows, features]
    y: Array  # [rows, outputs]: 0 or 1, standardised values, or counts as multiples of their mean
    weights: Array  # [rows], with the mean 1

    def __len__(self) -> int:
        return len(self.x)

    def take(self, rows: Array | slice) -> "Rows":
        """Return some of the rows."""
        return Rows(self.x[rows], self.y[rows], self.weights[rows])


@dataclass(frozen=True)
class Problem:
    """A target with its loss. A member's outputs are like a network's: logits, or standardised values."""

    target: Target
    is_absolute: bool = False  # the error of a value counts by its size, and not by its square

    @classmethod
    def of(cls, target: Target, loss: Named | None) -> Self:
        """Return the problem that is nearest to the one which the config's loss sets its model."""
        name = name_key(str(loss.get("name") if isinstance(loss, dict) else loss))
        return cls(target, target.setting == "regression" and name in _ABSOLUTE)

    @property
    def metric(self) -> str:
        """The name of what `score` gives."""
        if self.target.activation or self.target.is_count:
            return "log_loss" if self.target.activation else "poisson_deviance"
        return ("mae" if self.is_absolute else "rmse") + "_of_log" * bool(self.target.log_mean)

    def labels(self, y: Array) -> Array:
        """Return a split's targets as `Rows.y`."""
        if self.target.is_multiclass:
            return np.asarray(y[:, None] == np.arange(self.target.outputs), np.float32)
        y = y.reshape(len(y), -1).astype(np.float32)
        return np.exp(y) if self.target.is_count else y

    def start(self, rows: Rows) -> Array:
        """Return the best constant outputs."""
        mean = np.average(rows.y, axis=0, weights=rows.weights)
        share = np.maximum(mean, 0.1 / len(rows))
        if self.target.is_multiclass or self.target.is_count:
            return np.asarray(np.log(share))
        return np.asarray(np.log(share / np.maximum(1 - mean, 0.1 / len(rows))) if self.target.activation else mean)

    def cost(self, outputs: Array, rows: Rows) -> tuple[float, Array]:
        """Return the mean loss of [rows, outputs], and its slope in each of them."""
        y, weights = rows.y, (rows.weights / len(rows))[:, None]
        if self.target.is_multiclass:
            logs = log_softmax(outputs, axis=1)
            losses, slopes = -y * logs, np.exp(logs) - y
        elif self.target.activation:
            losses, slopes = np.logaddexp(0, outputs) - y * outputs, expit(outputs) - y
        elif self.target.is_count:
            expected = np.exp(np.minimum(outputs, 20))
            losses, slopes = expected - y * outputs, expected - y
        elif self.is_absolute:
            losses = np.hypot(outputs - y, 0.05)  # rounded near 0, to have a slope
            slopes = (outputs - y) / losses
        else:
            losses, slopes = (outputs - y) ** 2 / 2, outputs - y
        return float((weights * losses).sum(dtype=float)), weights * slopes

    def in_units(self, outputs: Array) -> Array:
        """Return outputs as `HeldOut` has its predictions."""
        return np.asarray(self.target.in_units(outputs), np.float32)

    def to_mean(self, predicted: Array) -> Array:
        """Return held-out predictions in the form in which they are averaged: probabilities, or values."""
        predicted = predicted.astype(float)
        if self.target.activation:
            return np.asarray(softmax(predicted, axis=1) if self.target.is_multiclass else expit(predicted))
        return predicted

    def from_mean(self, mean: Array) -> Array:
        """Undo `to_mean`."""
        if not self.target.activation:
            return mean
        rest = 1.0 if self.target.is_multiclass else np.maximum(1 - mean, _LEAST_SHARE)
        return np.asarray(np.log(np.maximum(mean, _LEAST_SHARE) / rest))

    def loss(self, mean: Array, held_out: HeldOut) -> float:
        """Return the loss of probabilities or values, on the scale of the network's `val_loss`."""
        actual, weights, target = held_out.actual, held_out.weights, self.target
        if target.is_multiclass:
            losses = -np.log(np.einsum("rc,rc->r", mean, actual)[:, None] + _LEAST_SHARE)
            weights = weights[:, :1]
        elif target.activation:
            losses = -np.log(actual * mean + (1 - actual) * (1 - mean) + _LEAST_SHARE)
        else:
            actual, mean = target.standardised(actual), target.standardised(mean)
            losses = np.abs(actual - mean) ** (1 if self.is_absolute else 2)
            if target.is_count:
                losses = 2 * (np.exp(actual) * (actual - mean - 1) + np.exp(mean))
        return float(np.average(losses, weights=weights))

    def score(self, loss: float) -> float:
        """Return a loss as users know it: for values, in their units."""
        if self.target.activation:
            return loss
        unit = float(np.mean(self.target.mean if self.target.is_count else self.target.std or 1.0))
        return unit * (loss if self.is_absolute or self.target.is_count else loss**0.5)
