"""Finding the rows that are copies of each other, which must stay on one side of every split.

Equal rows need not be copies. Where all columns have few values, different things give equal rows, and a model will
meet those in use too. So equal rows count only where there are clearly more of them than chance would give.
"""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import numpy as np

from runner.aliases import Array
from runner.data.splits import Indices, sampled
from runner.data.splits.arrays import chunks

# Gives each input's values in some rows, as numbers. Floats are measurements, and any other type is a code.
Values = Callable[[Indices], Iterable[Array]]

_LEAST_ORIGINALS = 10
_MOST_COPIES = 10  # on average. More of each are the combinations of a few categories
_SPREAD = 10  # possible values for each that occurs
_FEW_TARGETS = 20
_SAMPLE_ROWS = 20_000
_MOST_COLUMNS = 256
_NO_CHANCE = 0.01  # rows. Below it any equal row is a copy, even if the sample holds none
_MIX = np.uint64(0x9E3779B97F4A7C15)


def find_copies(hashes: Array, values: Values, y: Array | None = None) -> Indices | None:
    """Return each row's original, which is itself or the first row that it is a copy of; or None if none is a copy.

    Args:
        hashes: Of each row's inputs.
        values: The inputs themselves.
        y: The targets, if there are any.
    """
    in_order = np.sort(hashes)
    if (in_order[1:] != in_order[:-1]).all():
        return None
    originals = first_equal(hashes)
    distinct = _sample(np.flatnonzero(originals == np.arange(len(hashes))))
    if len(distinct) < _LEAST_ORIGINALS:
        return None
    telling = [each[np.isfinite(each)] for each in values(distinct) if _tells_rows_apart(each)]
    if any((each % 1).any() for each in telling):
        return originals
    y = np.zeros(len(hashes), int) if y is None else np.asarray(y).reshape(len(y), -1)[:, 0]
    is_repeat = originals != np.arange(len(y))
    if (y == y[originals])[is_repeat].mean() >= 0.9:
        is_spread = any(np.ptp(each) > _SPREAD * len(each) for each in telling)  # as amounts are, and codes are not
        if (found := originals if is_spread else _beyond_chance(originals, values)) is not None:
            return found
    if y.dtype.kind != "f" or len(np.unique(y[:_SAMPLE_ROWS])) <= _FEW_TARGETS:
        return None  # equal inputs with other labels are several observations of one thing
    return _beyond_chance(first_equal(hashes * _MIX + hash_rows([y])), lambda rows: [*values(rows), y[rows]])


def copies_in_arrays(inputs: Sequence[Sequence[Array]], y: Array | None) -> Indices | None:
    """Apply `find_copies` to the rows of several splits, one after the other. Each split is a list of arrays."""
    ends = np.cumsum([len(arrays[0]) for arrays in inputs])

    def values(rows: Indices) -> Iterable[Array]:
        parts = np.split(rows, np.searchsorted(rows, ends[:-1]))
        for arrays in zip(*inputs, strict=True):
            width = arrays[0][:1].size
            chosen = np.arange(0, width, width // _MOST_COLUMNS + 1)
            blocks = [
                np.asarray(array).reshape(len(array), -1)[np.ix_(part - end + len(array), chosen)]
                for array, part, end in zip(arrays, parts, ends, strict=True)
            ]
            table = np.concatenate(blocks)
            yield from (map(hash_texts, table.T) if table.dtype.kind in "OSTU" else table.T)

    return find_copies(np.concatenate([hash_rows(arrays) for arrays in inputs]), values, y)


def copies_in_files(files: Sequence[Path]) -> Indices | None:
    """Return each file's original, or None if all differ. Only files of one size are read."""
    sizes = [file.stat().st_size for file in files]
    uses = Counter(sizes)
    keys = [
        hashlib.sha256(file.read_bytes()).hexdigest() if uses[size] > 1 else str(size)
        for file, size in zip(files, sizes, strict=True)
    ]
    return first_equal(np.array(keys)) if _LEAST_ORIGINALS <= len(set(keys)) < len(keys) else None


def first_equal(keys: Array) -> Indices:
    """Return for each key the position of the first that equals it."""
    order = np.argsort(keys)  # np.unique would sort stably, which takes twice as long
    in_order, first = keys[order], np.empty_like(order)
    is_new = np.r_[True, in_order[1:] != in_order[:-1]]
    first[order] = np.minimum.reduceat(order, np.flatnonzero(is_new))[is_new.cumsum() - 1]
    return first


def hash_rows(arrays: Sequence[Array]) -> Array:
    """Return a hash of 64 bits for each row of these arrays."""
    hashes = np.zeros(len(arrays[0]), np.uint64)
    for array in arrays:
        for start, chunk in chunks(array):
            chunk = hash_texts(chunk.ravel()).reshape(len(chunk), -1) if chunk.dtype.kind in "OSTU" else chunk
            cells = np.ascontiguousarray(chunk).reshape(len(chunk), -1).view(np.uint8)
            words = (np.pad(cells, [(0, 0), (0, -cells.shape[1] % 4)]) if cells.shape[1] % 4 else cells).view(np.uint32)
            factors = np.random.default_rng(0).integers(2**64, size=words.shape[1], dtype=np.uint64) | np.uint64(1)
            rows = slice(start, start + len(chunk))
            # Round numbers end in zero bits, which a product would keep.
            hashes[rows] = hashes[rows] * _MIX + np.einsum("ij,j->i", words ^ (words >> 16), factors)
    return hashes


def hash_texts(texts: Array) -> Array:
    """Return a fraction for each text, so that texts count as measurements. Only their equality means anything."""
    return np.fromiter(map(hash, texts.tolist()), np.int64, len(texts)) % 2**53 / 2**53


def _tells_rows_apart(values: Array) -> bool:
    """Whether a measurement is so fine that nearly all different rows differ in it."""
    return values.dtype.kind == "f" and len(np.unique(values[np.isfinite(values)])) >= 0.9 * len(values)


def _beyond_chance(originals: Indices, values: Values) -> Indices | None:
    """Keep the copies of rows that would hardly occur twice by chance, if there are clearly too many for that."""
    count, own = len(originals), np.arange(len(originals))
    sizes = np.bincount(originals, minlength=count)
    if count > _MOST_COPIES * np.count_nonzero(sizes):
        return None
    sample = _sample(own)
    expected = _equal_by_chance(sample, sample, values) * count
    is_rare = expected < 1
    # In the sample, and counting each set of equal rows as all but one of them.
    found, by_chance = (1 - 1 / sizes[originals[sample[is_rare]]]).sum(), expected[is_rare].sum() / 2
    if by_chance > _NO_CHANCE and found <= 2 * by_chance + 3 * np.sqrt(by_chance):
        return None
    repeated = np.flatnonzero(sizes > 1)
    is_copied = np.isin(originals, repeated[_equal_by_chance(repeated, sample, values) * count < 1])
    return np.where(is_copied, originals, own) if is_copied.any() else None


def _equal_by_chance(rows: Indices, sample: Indices, values: Values) -> Array:
    """Return how likely another row is to equal each of these, if the columns were independent."""
    chance = np.ones(len(rows))
    for own, usual in zip(values(rows), map(np.sort, values(sample)), strict=True):
        chance *= np.maximum(1, np.searchsorted(usual, own, "right") - np.searchsorted(usual, own)) / len(sample)
        if chance.max(initial=0) < 1e-15:
            break
    return chance


def _sample(rows: Indices) -> Indices:
    return rows if len(rows) <= _SAMPLE_ROWS else np.sort(rows[sampled(len(rows), _SAMPLE_ROWS)])
