"""Soft labels: a probability for each class, in place of one class."""

import numpy as np

from runner.aliases import Array
from runner.data.spec import Target
from runner.errors import DataError

_TOLERANCE = 0.02  # on a row's sum, for probabilities that were rounded to two digits


def has_fractions(y: Array) -> bool:
    """Whether any value is not a whole number."""
    return y.dtype.kind == "f" and bool((y != np.round(y)).any())


def is_distribution(y: Array) -> bool:
    """Whether the last axis holds two or more probabilities that add up to 1."""
    if y.ndim < 2 or y.shape[-1] < 2 or y.dtype.kind != "f":
        return False
    return bool((y >= 0).all() and (np.abs(y.sum(axis=-1) - 1) <= _TOLERANCE).all())


def as_distribution(y: Array, subject: str) -> Array:
    """Return soft labels as [rows, ..., classes]. A single probability is that of the second of two classes."""
    if is_distribution(y):
        return np.asarray(y / y.sum(axis=-1, keepdims=True))
    column = y[..., None] if y.ndim == 1 else y
    if column.shape[-1] == 1 and ((column >= 0) & (column <= 1)).all():
        return np.concatenate([1 - column, column], axis=-1)
    fix = (
        "Soft labels are one probability, or one for each class with a sum of 1. Otherwise set data.task to regression"
    )
    raise DataError(f"{subject} has fractions, which can't be classes. {fix}.")


def are_soft(target: Target, y: Array) -> bool:
    """Whether these labels of a target have an axis for the classes, or a probability for the second of two."""
    if target.task != "classification" or y.dtype.kind != "f":
        return False
    return target.is_binary or (y.ndim == len(target.shape) + 2 and y.shape[-1] > 1)


def distribution_of(target: Target, y: Array) -> Array:
    """Return labels for which `are_soft` holds as [rows, ..., classes]."""
    column = y if y.ndim == len(target.shape) + 2 else y[..., None]
    return column if column.shape[-1] > 1 else np.concatenate([1 - column, column], axis=-1)


def hard_labels(target: Target, y: Array) -> Array:
    """Return the likeliest class for soft labels, 0 or 1 for multilabel ones, and any others as they are."""
    if target.task == "multilabel":
        return (y > 0.5).astype(y.dtype)
    return np.asarray(distribution_of(target, y).argmax(axis=-1)) if are_soft(target, y) else y
