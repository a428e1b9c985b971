"""From a network's inputs to the one vector that the other members take, in NumPy and in Keras.

A text becomes a score for each output: the prediction of a ridge regression on its terms' TF-IDF.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from runner.aliases import Array, Tensor
from runner.blending.layers import frozen
from runner.data.spec import DataSpec

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

    from runner.data.columns.text import Vocabulary

_PARTS = 4
_PENALTY = 1.0
_SOFTENING = 1e-6  # of a length, for a text without a known term


def vocabularies(spec: DataSpec) -> Iterator[tuple[str, Vocabulary]]:
    """Yield each vocabulary of each text, with the name of its input."""
    if spec.preprocessor == "table" and spec.text_inputs:
        from runner.data.sources.table.preprocessor import TablePreprocessor

        for name, each in TablePreprocessor.from_json(spec.preprocessing["table"]).encoder.own_inputs.items():
            yield from ((name, vocabulary) for vocabulary in getattr(each, "vocabularies", ()))


def fit_features(
    spec: DataSpec, train: Mapping[str, Array], y: Array, weights: Array, new: Mapping[str, Array]
) -> tuple[Array, Array, list[Array]]:
    """Return the vectors of the training rows and of the `new` ones, and the arrays that `feature_layers` needs.

    A training row's scores come from a fit without its part of the rows, so they are no better than on new rows.
    """
    vectors = [[x[name].astype(np.float32, copy=False) for name in _vector_names(spec)] for x in (train, new)]
    arrays: list[Array] = []
    if found := list(vocabularies(spec)):
        from scipy.sparse import hstack

        counts = [[_log_counts(x[name], vocabulary) for name, vocabulary in found] for x in (train, new)]
        rarities = [np.log((1 + len(y)) / (1 + each.getnnz(axis=0))) + 1 for each in counts[0]]
        terms, new_terms = (hstack(list(map(_normalised, each, rarities)), "csr") for each in counts)
        y = y - np.average(y, axis=0, weights=weights)
        kernel, scores = _ridge(terms, y, weights), np.zeros_like(y)
        for is_out in (np.arange(len(y)) % _PARTS == part for part in range(_PARTS)):
            scores[is_out] = terms[is_out] @ _ridge(terms[~is_out], y[~is_out], weights[~is_out])
        vectors[0].append(scores)
        vectors[1].append(new_terms @ kernel)
        kernels = np.split(kernel, np.cumsum([len(each) for each in rarities[:-1]]))
        arrays = [np.c_[rarity**2, rarity[:, None] * each] for rarity, each in zip(rarities, kernels, strict=True)]
    x, new_x = (each[0] if len(each) == 1 else np.hstack(each) for each in vectors)
    return np.asarray(x, np.float32), np.asarray(new_x, np.float32), [each.astype(np.float32) for each in arrays]


def feature_layers(spec: DataSpec, inputs: Mapping[str, Tensor], arrays: list[Array]) -> Tensor:
    """Do in Keras what `fit_features` does to new rows."""
    from keras import layers, ops

    blocks, scores = [ops.cast(inputs[name], "float32") for name in _vector_names(spec)], []
    for (name, vocabulary), table in zip(vocabularies(spec), arrays, strict=True):
        from runner.models.tabular.text import count_terms

        label = f"{name}_{vocabulary.unit}s"
        counts = ops.log1p(
            ops.cast(count_terms(inputs[name], vocabulary, label), "float32")
        )  # sparse [rows, 1 + terms]
        squares, kernel = (
            frozen(
                layers.Dense(each.shape[1], use_bias=False, name=f"{label}_{at}", dtype="float32"), [each], counts.shape
            )
            for at, each in enumerate(np.split(np.pad(table, [(1, 0), (0, 0)]), [1], axis=1))
        )
        scores.append(kernel(counts) / ops.sqrt(squares(ops.square(counts)) + _SOFTENING))
    blocks += [sum(scores[1:], scores[0])] if scores else []
    return ops.concatenate(blocks, axis=-1) if len(blocks) > 1 else blocks[0]


def _vector_names(spec: DataSpec) -> list[str]:
    return [name for name in spec.inputs if name not in spec.text_inputs]


def _log_counts(texts: Array, vocabulary: Vocabulary) -> csr_matrix:
    from scipy.sparse import csr_matrix

    positions = {term: position for position, term in enumerate(vocabulary.terms)}
    rows = [Counter(positions[term] for term in vocabulary.split(text) if term in positions) for text in texts]
    counts, columns = [count for row in rows for count in row.values()], [each for row in rows for each in row]
    starts = np.cumsum([0, *map(len, rows)])
    return csr_matrix((np.log1p(counts), columns, starts), (len(rows), len(positions)), np.float32)


def _normalised(counts: csr_matrix, rarity: Array) -> csr_matrix:
    weighted = counts.multiply(rarity).tocsr()
    return weighted.multiply(1 / np.sqrt(weighted.power(2).sum(axis=1) + _SOFTENING)).tocsr()


def _ridge(terms: csr_matrix, y: Array, weights: Array) -> Array:
    """Return [terms, outputs]."""
    from sklearn.linear_model import Ridge

    fitted = Ridge(_PENALTY, fit_intercept=False, solver="sparse_cg", tol=1e-2).fit(terms, y, weights)
    return np.asarray(fitted.coef_).reshape(y.shape[1], -1).T
