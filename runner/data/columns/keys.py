"""Raw texts to their keys (see `cells.spelling`), inside an exported model.

A .keras file may hold only Keras's own layers, which can look up a text's characters but have no patterns. ONNX has
patterns, but can't take a text apart. So there are two ways, and `runner export` checks either against `predict`.
"""

from collections.abc import Iterable, Sequence

import numpy as np
import tensorflow as tf
from keras import layers, ops

from runner.aliases import Tensor
from runner.tables.cells.spelling import SPACES, Spelling, any_of

_OTHER = "\x01"  # stands for any character or text that is in no key
_HALVINGS = 21  # enough for a text of two million characters


def keys_by_characters(
    text: Tensor, known: Iterable[str], spelling: Spelling, spaces: str = SPACES, *, is_prose: bool = False
) -> Tensor:
    """Return the key of each text, [rows], with Keras's own layers. Only the characters of `known` keys are kept."""
    folds = spelling.characters([*known, spaces, "-.0123456789"], is_prose)
    folds = {each: fold for each, fold in folds.items() if each > _OTHER}  # NumPy can't hold the one before it
    characters = ["", _OTHER, *folds]  # the layer numbers its padding 0, and an unknown character 1
    ids = layers.TextVectorization(standardize=None, split="character", vocabulary=np.array([*folds]))(text)

    def among(wanted: str) -> Tensor:
        return ops.take(np.array([each != "" and each in wanted for each in characters]), ids)  # [rows, characters]

    is_solid = ops.logical_and(ids > 0, ops.logical_not(among(spaces)))
    is_kept = ops.logical_and(_so_far(is_solid) > 0, ops.flip(_so_far(ops.flip(is_solid, 1)), 1) > 0)
    if not is_prose:
        is_kept = _without_zeros(is_kept, *map(among, ("-", "0123456789", ".", "0")))
    numbers = {fold: number for number, fold in enumerate(dict.fromkeys(folds.values()), start=2)}
    written = layers.StringLookup(vocabulary=np.array([*numbers]), mask_token="", oov_token=_OTHER, invert=True)
    parts = ops.take(np.array([0, 1, *map(numbers.get, folds.values())]), ops.where(is_kept, ids, 0))
    keys = _joined(written(parts), empty=written(ops.sum(ids * 0, axis=1, keepdims=True)))
    return ops.cast(keys, "string")  # which they are, but the layer declares another type


def _so_far(holds: Tensor) -> Tensor:
    return ops.cumsum(ops.cast(holds, "int32"), axis=1)


def _without_zeros(is_kept: Tensor, is_minus: Tensor, is_digit: Tensor, is_point: Tensor, is_zero: Tensor) -> Tensor:
    """Leave the point and the zeros out of a text such as -30.00."""

    def count(*conditions: Tensor) -> Tensor:
        holds = ops.all(ops.stack([is_kept, *conditions]), axis=0)
        return ops.sum(ops.cast(holds, "int32"), axis=1, keepdims=True)

    is_whole = ops.equal(_so_far(is_point), 0)
    digits, zeros = count(is_whole, is_digit), count(ops.logical_not(is_whole), is_zero)
    sign = count(is_minus, ops.equal(_so_far(is_kept), 1))
    is_number = ops.logical_and(ops.minimum(digits, zeros) > 0, ops.equal(sign + digits + 1 + zeros, count()))
    return ops.logical_and(is_kept, ops.logical_or(is_whole, ops.logical_not(is_number)))


def _joined(parts: Tensor, empty: Tensor) -> Tensor:
    """Join each row's texts. Keras can only add two, so neighbours are added until one is left."""
    parts = ops.concatenate([parts, empty], axis=1)
    for _ in range(_HALVINGS):
        parts = ops.concatenate([parts, empty], axis=1)
        parts = ops.add(parts[:, :-1:2], parts[:, 1::2])
    return parts[:, 0]


def keys_by_patterns(text: Tensor, known: Sequence[str], spelling: Spelling) -> Tensor:
    """Return the key of each text that has a `known` one, with operations that ONNX has too.

    There is one pattern for each bit of a key's number, so the time hardly grows with the keys.
    """
    patterns, numbers = [spelling.pattern(key) for key in known], tf.zeros(tf.shape(text), tf.int32)
    for bit in range(len(known).bit_length()):
        either = "|".join(pattern for number, pattern in enumerate(patterns, start=1) if number >> bit & 1)
        numbers += 2**bit * tf.cast(matches(text, either), tf.int32)
    return tf.gather([_OTHER, *known], numbers)


def matches(text: Tensor, pattern: str) -> Tensor:
    """Return which texts fit the pattern, but for spaces around them."""
    return tf.strings.regex_full_match(text, f"{any_of(SPACES)}*(?:{pattern}){any_of(SPACES)}*")
