"""Linear models under a ridge or an L1 penalty. They win on wide tables, and where effects simply add up."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from runner.aliases import Array, Tensor
from runner.blending.layers import Use, frozen

if TYPE_CHECKING:
    from runner.blending.problem import Problem, Rows

_MOST_ROWS = 200_000
_ROWS_FOR_EACH_INPUT = 20  # with more, the penalty hardly matters
_MOST_ITERATIONS = 60
_RIDGES = (10_000, 1000, 100, 10, 1)
_LASSOS = (70, 50, 35, 25, 17, 10, 5, 2)  # in percent of the penalty that leaves every weight at 0


class LinearModel(NamedTuple):
    """A linear model."""

    kernel: Array  # [features, outputs]
    bias: Array  # [outputs]

    def layers(self, x: Tensor, name: str, use: Use) -> Tensor:
        """Return [rows, outputs]."""
        from keras import layers

        return frozen(layers.Dense(len(self.bias), name=name, dtype="float32"), self, x.shape)(x)


def fit_path(problem: Problem, rows: Rows, check: Callable[[], None]) -> Iterator[tuple[str, LinearModel]]:
    """Yield a named model for each of some penalties. The held-out rows of all the folds choose among them."""
    rows = rows.take(slice(None, None, 1 + len(rows) // _MOST_ROWS))
    is_wide = len(rows) < _ROWS_FOR_EACH_INPUT * rows.x.shape[1]
    is_flag = ((rows.x == 0) | (rows.x == 1)).all(axis=0)
    mean, std = rows.x.mean(axis=0), rows.x.std(axis=0)
    # A flag keeps its scale, so that the penalty holds a rare category back more than a common one.
    unit = np.where(is_flag, 0.5, np.where(std > 1e-6, std, np.inf)).astype(np.float32)
    rows = replace(rows, x=(rows.x - mean) / unit)
    zeros = np.zeros((len(mean), rows.y.shape[1]))
    bias = problem.start(rows)
    steepest = np.abs(rows.x.T @ problem.cost(np.broadcast_to(bias, rows.y.shape), rows)[1]).max()  # leaves all at 0
    ridges = {f"ridge{each}": (each / len(rows), 0.0) for each in (_RIDGES if is_wide else _RIDGES[-3::2])}
    lassos = {f"lasso{each}": (0.0, steepest * each / 100) for each in _LASSOS if is_wide}
    for path in (ridges, lassos):
        model = LinearModel(zeros, bias)
        for name, (l2, l1) in path.items():
            check()
            model = _descend(problem, rows, model, l2, l1)
            kernel = model.kernel / unit[:, None]
            yield name, LinearModel(kernel.astype(np.float32), (model.bias - mean @ kernel).astype(np.float32))


def _descend(problem: Problem, rows: Rows, start: LinearModel, l2: float, l1: float) -> LinearModel:
    """Minimise the penalised loss. Under L1 a weight is the difference of two positive ones, and so has a slope."""
    from scipy.optimize import Bounds, minimize

    outputs, signs = len(start.bias), np.array([1.0, -1.0] if l1 else [1.0])[:, None, None]

    def unpack(flat: Array) -> LinearModel:
        return LinearModel((signs * flat[outputs:].reshape(len(signs), -1, outputs)).sum(axis=0), flat[:outputs])

    def cost(flat: Array) -> tuple[float, Array]:
        kernel, bias = unpack(flat)
        loss, slopes = problem.cost(rows.x @ kernel.astype(np.float32) + bias, rows)
        by_kernel = signs * (rows.x.T @ slopes.astype(np.float32) + l2 * kernel) + l1
        penalty = l2 / 2 * np.square(kernel).sum() + l1 * flat[outputs:].sum()
        return loss + penalty, np.r_[slopes.sum(axis=0), by_kernel.ravel()]

    first = np.r_[start.bias, (np.maximum(signs * start.kernel, 0) if l1 else start.kernel).ravel()]
    bounds = Bounds(np.where(np.arange(len(first)) < outputs, -np.inf, 0), np.inf) if l1 else None
    options = {"maxiter": _MOST_ITERATIONS, "ftol": 1e-6}
    return unpack(minimize(cost, first, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x)
