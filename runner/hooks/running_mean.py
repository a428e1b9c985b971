"""A weighted mean whose bits don't depend on how its values were grouped."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass
class RunningMean:
    total: float = 0.0
    weight: float = 0.0

    def add(self, values: Any, weights: Any) -> None:
        with np.errstate(all="ignore"):
            self.add_totals(np.where(weights, values * weights, 0.0), weights)

    def add_totals(self, totals: Any, weights: Any) -> None:
        # cumsum adds strictly in order; sum adds in pairs, and so would depend on the length of a call.
        with np.errstate(all="ignore"):
            self.total = float(np.cumsum(np.append(self.total, totals))[-1])
            self.weight = float(np.cumsum(np.append(self.weight, weights))[-1])

    @property
    def value(self) -> float | None:
        return self.total / self.weight if self.weight else None
