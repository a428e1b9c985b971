"""What each of many categories adds to the target, as an input: a target statistic (Micci-Barreca, 2001)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from runner.aliases import Array
from runner.data.columns.encoding import TableEncoder
from runner.data.spec import FEATURES

_PARTS = 10
_MOST_OUTPUTS = 8  # of the classes, the commonest have an effect
_MOST_VALUES = 2**22  # from which the other inputs' part is learned
_SWEEPS = 3
_DIGITS = 4  # that are stored, which also hides the last bits of the linear algebra


def learn_effects(
    encoder: TableEncoder, x: pl.DataFrame, y: Array, weights: Array | None, has_classes: bool
) -> tuple[TableEncoder, Any]:
    """Return the encoder with its effects, and the inputs of the training rows.

    A row's own effects are learned without its part of the rows. Otherwise they would give its target away, and a
    model would trust them far more than they deserve on new rows.
    """
    weights = np.ones(len(y)) if weights is None else weights / weights.mean()
    residuals = _unexplained(encoder, x, _scores(y, has_classes), weights)  # [rows, outputs]
    codes = [each.to_array(x[each.column]).astype(int) + 1 for each in encoder.with_effects]  # 0: an unknown one
    sizes = [len(each.categories) + 1 for each in encoder.with_effects]
    if not encoder.effects:  # a run that exists keeps its own
        tables = _backfit(codes, sizes, residuals, weights)
        encoder = replace(encoder, effects=[each.T.tolist() for each in tables])
    inputs = encoder.transform(x)
    vectors = inputs[FEATURES] if isinstance(inputs, dict) else inputs
    parts = np.random.default_rng(0).permutation(len(y)) % _PARTS
    for is_out in (parts == part for part in range(_PARTS)):
        tables = _backfit(codes, sizes, residuals, weights * ~is_out)
        own = np.hstack([table[each[is_out]] for table, each in zip(tables, codes, strict=True)])
        vectors[is_out, -own.shape[1] :] = own
    return encoder, inputs


def _scores(y: Array, has_classes: bool) -> Array:
    """Return the targets as [rows, outputs], each with the deviation 1."""
    if has_classes:
        commonest = np.argsort(-np.bincount(y), kind="stable")
        y = y[:, None] == (commonest[:_MOST_OUTPUTS] if len(commonest) > 2 else 1)
    y = y.reshape(len(y), -1)[:, :_MOST_OUTPUTS].astype(float)
    return np.asarray((y - y.mean(axis=0)) / np.where(y.std(axis=0) > 0, y.std(axis=0), 1))


def _unexplained(encoder: TableEncoder, x: pl.DataFrame, y: Array, weights: Array) -> Array:
    """Return what a linear model of the other columns leaves of the targets, in which the effects show more clearly."""
    from sklearn.linear_model import Ridge

    skipped = {each.column for each in encoder.with_effects}
    others = [each for each in encoder.features if not each.is_own_input and each.column not in skipped]
    if not others:
        return y
    vectors = TableEncoder(others, encoder.gaps).transform(x)
    rows = slice(None, None, 1 + vectors.size // _MOST_VALUES)
    ridge = Ridge(max(1, vectors.shape[1])).fit(vectors[rows].astype(float), y[rows], weights[rows] + 1e-9)
    return np.asarray(y - ridge.predict(vectors).reshape(y.shape))


def _backfit(codes: Sequence[Array], sizes: Sequence[int], y: Array, weights: Array) -> list[Array]:
    """Return [categories, outputs] for each column, each fitted in turn to what the others leave."""
    tables, left = [np.zeros((size, y.shape[1])) for size in sizes], y.copy()
    for _ in range(_SWEEPS if len(codes) > 1 else 1):
        for table, each in zip(tables, codes, strict=True):
            left += table[each]
            table[:] = np.transpose([_shrunken_means(each, len(table), column, weights) for column in left.T])
            left -= table[each]
    return [table.round(_DIGITS) for table in tables]


def _shrunken_means(codes: Array, size: int, y: Array, weights: Array) -> Array:
    """Return each category's mean, drawn to 0 by as much as noise explains of it (empirical Bayes)."""
    totals, counted = np.bincount(codes, weights, size), np.bincount(codes, weights > 0, size)
    means = np.bincount(codes, weights * y, size) / np.maximum(totals, 1e-12)
    is_seen = totals > 0
    rows = np.where(is_seen, totals**2 / np.maximum(np.bincount(codes, weights**2, size), 1e-24), 0)  # by their worth
    repeats = counted.sum() - is_seen.sum()
    if repeats < 1:
        return np.zeros(size)
    within = np.average((y - means[codes]) ** 2, weights=weights) * counted.sum() / repeats
    between = max(0.0, ((rows * means**2).sum() - is_seen.sum() * within) / rows.sum())
    shrunken = means * rows * between / np.maximum(rows * between + within, 1e-12)
    return np.concatenate([[0.0], shrunken[1:]])
