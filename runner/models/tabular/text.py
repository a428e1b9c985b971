"""From a column of text to features: a weighted sum of a learned vector for each word and each run of characters."""

import numpy as np
from keras import initializers, layers, ops

from runner.aliases import Tensor
from runner.data.columns.text import TextEncoder, Vocabulary
from runner.data.preprocessor import load_preprocessor
from runner.data.sources.table.preprocessor import TablePreprocessor
from runner.data.spec import FEATURES, DataSpec
from runner.errors import DataError

_WIDTHS = (8, 16, 32, 64)
_UNKNOWN = 1  # in what `TextVectorization` gives; 0 is its padding, and the terms follow
# A text has so many terms that it can learn every row by heart before the other columns have told what they know.
# Adam's steps have one size, so scaling its features down slows it by as much.
_PACE_BESIDE_COLUMNS = 0.1


def embed_text(x: Tensor, spec: DataSpec, name: str, dropout: float) -> Tensor:
    """Return [rows, features] for the table's input `name`. A text without a known term gives zeros."""
    table = load_preprocessor(spec)
    assert isinstance(table, TablePreprocessor)
    text = table.encoder.own_inputs[name]
    assert isinstance(text, TextEncoder)
    if not text.vocabularies:
        cause = f"The column {text.column!r} has no word or character that is in two training rows"
        raise DataError(f"{cause}, so there is nothing to learn from. Move it from data.columns to data.ignore.")
    outputs = sum(target.outputs for target in spec.targets.values())
    width = next((each for each in _WIDTHS if each >= outputs), _WIDTHS[-1])
    features = sum(_embed(x, each, width, f"{name}_{each.unit}s") for each in text.vocabularies)
    if FEATURES in spec.inputs:
        features *= _PACE_BESIDE_COLUMNS
    return layers.Dropout(dropout)(features) if dropout else features


def count_terms(x: Tensor, vocabulary: Vocabulary, name: str) -> Tensor:
    """Return how often each text has each term, as a sparse [rows, 1 + terms] whose first column is empty."""
    is_word = vocabulary.unit == "word"
    terms = vocabulary.terms if is_word else [" ".join(term) for term in vocabulary.terms]
    positions = layers.TextVectorization(
        standardize="lower_and_strip_punctuation" if is_word else "lower",
        split="whitespace" if is_word else "character",
        ngrams=vocabulary.longest,
        vocabulary=np.array(terms),  # Keras would inspect each item of a list
        ragged=True,
        name=f"{name}_lookup",
    )(x)
    # The first layer could count too, but not without the unknown terms.
    known = _UNKNOWN + 1 + np.arange(len(terms))
    return layers.IntegerLookup(
        vocabulary=known, mask_token=_UNKNOWN, output_mode="count", sparse=True, name=f"{name}_count"
    )(positions)


def _embed(x: Tensor, vocabulary: Vocabulary, width: int, name: str) -> Tensor:
    """Weight the terms as TF-IDF does, but for the IDF: Adam already moves a rare term further each time it is seen."""
    weights = ops.log1p(ops.cast(count_terms(x, vocabulary, name), "float32"))  # sparse [rows, terms]
    ones = np.ones((weights.shape[1], 1), "float32")  # since `ops.sum` loses a sparse tensor's shape
    length = ops.sqrt(ops.matmul(ops.square(weights), ones) + 1e-6)  # [rows, 1]
    embed = layers.Dense(width, use_bias=False, kernel_initializer=initializers.RandomNormal(stddev=0.01), name=name)
    summed = embed(weights)
    return summed / ops.cast(length, summed.dtype)
