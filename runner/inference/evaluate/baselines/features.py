"""The user's columns as matrices, encoded as each kind of baseline is usually given them."""

import itertools
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
from scipy import sparse
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

from runner.aliases import Array
from runner.data.raw import Column

Columns = Mapping[str, Column]
Matrix: TypeAlias = Array | sparse.csr_matrix

_MOST_ONE_HOT = 100_000
_MOST_CODES = 255  # the trees' limit
_MOST_TERMS, _FEWEST_TERMS = 50_000, 2000  # of words, and as many of characters
_TEXT_WEIGHTS = 500_000  # terms times outputs
_TEXT_COMPONENTS = 64
_HOUR, _DAY = 3600, 86_400


def row_cost(columns: Columns) -> float:
    """Return about how many entries of a row aren't zero once it is encoded."""
    return sum(
        2 * np.mean([len(text) for text in _texts(each)]) if each.kind == "text" else np.size(each.values[0])
        for each in columns.values()
    )


class Features:
    """Encoders that are fitted to the training rows."""

    def __init__(self, columns: Columns, outputs: int) -> None:
        numbers, categories = _numbers(columns), _categories(columns)
        self._scaler = self._one_hot = self._codes = None
        if numbers.size:
            imputer = SimpleImputer(strategy="median", add_indicator=True, keep_empty_features=True)
            self._scaler = make_pipeline(imputer, StandardScaler()).fit(numbers)
        if categories.size:
            self._one_hot = OneHotEncoder(handle_unknown="ignore", max_categories=_MOST_ONE_HOT).fit(categories)
            unknown = {"handle_unknown": "use_encoded_value", "unknown_value": np.nan}
            self._codes = OrdinalEncoder(max_categories=_MOST_CODES, **unknown).fit(categories)
        self.categorical = list(range(categories.shape[1]))  # of the trees' matrix
        terms = int(np.clip(_TEXT_WEIGHTS // outputs, _FEWEST_TERMS, _MOST_TERMS))
        self._texts = {}
        for name, column in columns.items():
            if column.kind == "text" and any(text.strip() for text in _texts(column)):
                words = TfidfVectorizer(
                    token_pattern=r"\w+|\S", ngram_range=(1, 2), sublinear_tf=True, max_features=terms
                )
                letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 4), sublinear_tf=True, max_features=terms)
                vectorizer = make_union(words, letters)
                weights = vectorizer.fit_transform(_texts(column))
                components = TruncatedSVD(min(_TEXT_COMPONENTS, *weights.shape), random_state=0).fit(weights)
                self._texts[name] = vectorizer, components

    def encode(self, columns: Columns) -> dict[str, Matrix]:
        """Return the matrix for `linear` and that for `trees`, which take missing values and categories as they are."""
        numbers, categories = _numbers(columns), _categories(columns)
        linear, trees = [], [numbers]
        if self._scaler:
            linear.append(self._scaler.transform(numbers))
        if self._one_hot and self._codes:
            linear.append(self._one_hot.transform(categories))
            trees.insert(0, self._codes.transform(categories))
        for name, (vectorizer, components) in self._texts.items():
            linear.append(vectorizer.transform(_texts(columns[name])))
            trees.append(components.transform(linear[-1]))
        is_sparse = any(map(sparse.issparse, linear))
        return {"linear": sparse.hstack(linear, "csr") if is_sparse else np.hstack(linear), "trees": np.hstack(trees)}


def _numbers(columns: Columns) -> Array:
    """Return [rows, numbers]: the numbers, the dates, and the time between successive dates."""
    dates = [each.values for each in columns.values() if each.kind == "date"]
    gaps = [later - earlier for earlier, later in itertools.pairwise(dates)]
    return _side_by_side(
        columns, [*(each.values for each in columns.values() if each.kind == "number"), *dates, *gaps], float
    )


def _categories(columns: Columns) -> Array:
    """Return [rows, categories] of strings, with each date's hour, weekday and month."""
    found = [each.values for each in columns.values() if each.kind == "category"]
    for dates in (each.values for each in columns.values() if each.kind == "date"):
        seconds = np.nan_to_num(dates).astype(np.int64)
        months = seconds.astype("datetime64[s]").astype("datetime64[M]").astype(np.int64)
        parts = (seconds // _HOUR % 24, seconds // _DAY % 7, months % 12)
        found += (np.where(np.isnan(dates), -1, part).astype(str) for part in parts)
    return _side_by_side(columns, found, object)


def _side_by_side(columns: Columns, arrays: list[Array], dtype: type) -> Array:
    rows = len(next(iter(columns.values())).values)
    return np.concatenate([np.empty((rows, 0), dtype), *(each.reshape(rows, -1) for each in arrays)], 1, dtype=dtype)


def _texts(column: Column) -> list[str]:
    """Return each row's text. Several strings in a row are read as one."""
    rows = column.values.reshape(len(column.values), -1).tolist()
    return [
        " ".join(each.decode(errors="replace") if isinstance(each, bytes) else each for each in row) for row in rows
    ]
