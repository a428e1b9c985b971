"""A weighted mean whose bits don't depend on how its values were grouped."""

from dataclasses import dataclass

import numpy as np

from runner.aliases import Array


@dataclass
class RunningMean:
    """A weighted sum and the sum of its weights."""

    total: float = 0.0
    weight: float = 0.0

    def add(self, values: Array, weights: Array) -> None:
        """Add values with their weights. One of weight 0 counts for nothing, even if it is NaN."""
        with np.errstate(all="ignore"):
            self.add_totals(np.where(weights, values * weights, 0.0), weights)

    def add_totals(self, totals: Array, weights: Array) -> None:
        """Add values that are already multiplied by their weights."""
        if len(totals) == 1:  # as with a callback on each batch, where the arrays below would cost a tenth of a step
            self.total, self.weight = self.total + float(totals[0]), self.weight + float(weights[0])
            return
        # cumsum adds strictly in order; sum adds in pairs, and so would depend on the length of a call.
        with np.errstate(all="ignore"):
            self.total = float(np.cumsum(np.append(self.total, totals))[-1])
            self.weight = float(np.cumsum(np.append(self.weight, weights))[-1])

    @property
    def value(self) -> float | None:
        """The mean, or None before any weight."""
        return self.total / self.weight if self.weight else None
