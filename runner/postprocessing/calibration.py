"""Calibration: a temperature, and a bias for each class, that make the probabilities true on held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from runner.aliases import Array, Tensor
from runner.data.spec import Target, constant_like, dtype_of
from runner.postprocessing.held_out import HeldOut

# The prior. Moving a parameter adds _PULL × log(1 + distance) to the rows' total loss, so it stays put unless they
# clearly ask for a change, and then follows them. Within _NEAR of no change the cost is rounded, to have a slope.
_PULL, _NEAR = 7.0, 0.02
_LOG_SCALE_BOUNDS = (-12.0, 3.0)


@dataclass(frozen=True)
class Calibration:
    """Turns logits into `logits / temperature + bias`."""

    temperature: float
    bias: tuple[float, ...]  # for each output: with two classes, for the positive one alone

    def of_logits(self, logits: Array) -> Array:
        """Return an array of logits, calibrated."""
        return np.asarray(logits / self.temperature + self.bias)

    def of_output(self, output: Tensor, target: Target, gives_logits: bool) -> Tensor:
        """Return a model's output calibrated, as logits or as probabilities like before. It may be symbolic."""
        import keras

        logits = output if gives_logits else as_logits(output, target)
        logits = logits * constant_like(logits, [1 / self.temperature]) + constant_like(logits, self.bias)
        return logits if gives_logits else keras.activations.get(target.activation)(logits)


def as_logits(probabilities: Tensor, target: Target) -> Tensor:
    """Return finite logits that give these probabilities."""
    from keras import ops

    limits = np.finfo(dtype_of(probabilities))
    logits = ops.log(ops.maximum(probabilities, constant_like(probabilities, [float(limits.tiny)])))
    if target.is_multiclass:
        return logits
    return logits - ops.log(ops.maximum(1 - probabilities, constant_like(probabilities, [float(limits.eps)])))


def undoing(target: Target, class_weights: Sequence[float]) -> Calibration:
    """Return the calibration for a model that has learned all of the weighting."""
    return Calibration(1.0, tuple((-_prior_shift(target, class_weights)).tolist()))


def fit_calibration(
    held_out: HeldOut, target: Target, class_weights: Sequence[float] | None = None, *, with_temperature: bool = True
) -> Calibration:
    """Return the calibration with the least log loss on the rows, shrunk towards no change.

    Class weights add their logarithms to the logits that a model learns, so then it is shrunk towards taking those
    off again. How much of them the model has really learned is fitted too.
    """
    from scipy.optimize import minimize

    logits, actual = held_out.predicted.astype(float), held_out.actual.astype(float)  # [rows, outputs]
    weights, shift = _as_counts(held_out.weights), _prior_shift(target, class_weights)
    direction = shift / (np.abs(shift).max() or 1.0)  # a move along it costs as much as that of a single bias

    def unpack(parameters: Array) -> tuple[float, Array]:
        log_scale, shift_left, *bias = parameters
        return np.exp(log_scale), np.array(bias) - shift + shift_left * direction

    def cost(parameters: Array) -> tuple[float, Array]:
        scale, bias = unpack(parameters)
        loss, slopes = _log_loss(logits * scale + bias, actual, weights, target)
        by_bias = slopes.sum(axis=0)
        gradient = np.r_[scale * (slopes * logits).sum(), (by_bias * direction).sum(), by_bias]
        distances = np.hypot(parameters, _NEAR)
        return loss + _PULL * np.log1p(distances).sum(), gradient + _PULL * parameters / distances / (1 + distances)

    bounds = [_LOG_SCALE_BOUNDS if with_temperature else (0.0, 0.0), *[(None, None)] * (1 + target.outputs)]
    scale, bias = unpack(minimize(cost, np.zeros(len(bounds)), jac=True, method="L-BFGS-B", bounds=bounds).x)
    return Calibration(float(1 / scale), tuple(bias.tolist()))


def _as_counts(weights: Array) -> Array:
    """Scale the weights so that they add up to as many rows as they are worth (Kish's effective sample size)."""
    weights = weights.astype(float)
    return weights * float(weights.sum() / (np.square(weights).sum() or 1.0))


def _prior_shift(target: Target, class_weights: Sequence[float] | None) -> Array:
    """Return what the weights add to each logit. A class of weight 0 was never learned, which no shift undoes."""
    if not class_weights:
        return np.zeros(target.outputs)
    shift = np.log([weight or 1.0 for weight in class_weights])
    return np.asarray(shift[1:] - shift[0] if target.is_binary else shift - shift.mean())


def _log_loss(logits: Array, actual: Array, weights: Array, target: Target) -> tuple[float, Array]:
    """Return the weighted total of the log loss, and its slope in each logit."""
    from scipy.special import expit, log_softmax

    if target.is_multiclass:
        log_shares = log_softmax(logits, axis=1)
        return -(weights * actual * log_shares).sum(), weights * (np.exp(log_shares) - actual)
    return (weights * (np.logaddexp(0, logits) - actual * logits)).sum(), weights * (expit(logits) - actual)
