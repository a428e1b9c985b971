"""Choosing a blend's weights by greedy selection (Caruana and others, 2004)."""

from collections.abc import Callable, Mapping

import numpy as np

from runner.aliases import Array

_PICKS = 25  # so a weight is at least a 25th, and what would add less costs no time at `predict`


def select(predictions: Mapping[str, Array], loss: Callable[[Array], float]) -> dict[str, float]:
    """Return the weights of those candidates that get any.

    Each pick adds the one that most lowers the loss of the mean, also if it is in already. The best mean is kept.
    """
    picks: list[str] = []
    total, losses = np.zeros(()), []
    for count in range(1, _PICKS + 1):
        tried = {name: np.nan_to_num(loss((total + each) / count), nan=np.inf) for name, each in predictions.items()}
        picks.append(min(tried, key=tried.__getitem__))
        total = total + predictions[picks[-1]]
        losses.append(tried[picks[-1]])
    kept = picks[: 1 + int(np.argmin(losses))]
    return {name: kept.count(name) / len(kept) for name in predictions if name in kept}


def weighted_mean(predictions: Mapping[str, Array], weights: Mapping[str, float]) -> Array:
    """Return the mean of the candidates that have a weight."""
    return np.asarray(sum(predictions[name] * weight for name, weight in weights.items()))
