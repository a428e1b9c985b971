"""How each input is distributed in the training rows, for models that cut numbers into bins."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from typing import TypeVar

import numpy as np

from runner.aliases import Array
from runner.data.spec import DataSpec, LoadContext
from runner.data.splits import ArraySplit, Splits, sampled

Builder = TypeVar("Builder", bound=Callable[..., object])

BINS = 48
_KEY = "quantiles"  # in `DataSpec.preprocessing`
_SAMPLE_VALUES = 2**22
_SAMPLE_ROWS = (1_000, 100_000)  # the least and the most


@dataclass(frozen=True)
class Distribution:
    """The values that one position of an input vector takes."""

    mean: float
    std: float
    edges: list[float]  # of up to `BINS` bins, rising from the lowest value to the highest
    filled: list[float]  # for each bin, how far a value fills it on average: one above it counts 1, one below it 0

    @classmethod
    def of(cls, values: Array) -> "Distribution":
        """Summarise a sample, without its NaNs and infinities."""
        values = values[np.isfinite(values)].astype(float)
        if not len(values):
            return cls(0.0, 1.0, [0.0], [])
        edges = _edges(values)
        filled = np.diff([np.minimum(values, edge).mean() for edge in edges]) / np.diff(edges)
        return cls(
            float(values.mean()), float(values.std()) or 1.0, edges.tolist(), filled.clip(0, 1).round(4).tolist()
        )

    @property
    def is_flag(self) -> bool:
        """Whether it takes at most two values, as each input of a one-hot category does."""
        return len(self.edges) <= 2


def needs_quantiles(builder: Builder) -> Builder:
    """Mark a model's function as one that calls `distributions`. No other model's run spends time on them."""
    vars(builder)[_KEY] = True
    return builder


def with_quantiles(spec: DataSpec, splits: Splits, builder: Callable[..., object], context: LoadContext) -> DataSpec:
    """Add the distributions of the inputs that are vectors of floats, if the model needs them. A run keeps its own."""
    train = splits["train"]
    if not getattr(builder, _KEY, False) or not isinstance(train, ArraySplit):
        return spec
    stored = None if context.refit else (context.stored or {}).get(_KEY)
    return replace(spec, preprocessing=spec.preprocessing | {_KEY: stored or _measure(spec, train)})


def distributions(spec: DataSpec) -> dict[str, list[Distribution]]:
    """Return the distribution at each position of an input, for each input that is a vector of floats."""
    stored = spec.preprocessing.get(_KEY, {})
    return {name: [Distribution(**each) for each in vector] for name, vector in stored.items()}


def _measure(spec: DataSpec, train: ArraySplit) -> dict[str, list[dict[str, object]]]:
    vectors = [name for name, each in spec.inputs.items() if len(each.shape) == 1 and "float" in each.dtype]
    width = sum(spec.inputs[name].sample_shape[0] for name in vectors)
    rows = min(len(train), np.clip(_SAMPLE_VALUES // max(width, 1), *_SAMPLE_ROWS))
    sample = train.take(sampled(len(train), rows))["x"]
    scale = spec.scale or 1
    return {name: [asdict(Distribution.of(column * scale)) for column in sample[name].T] for name in vectors}


def _edges(values: Array) -> Array:
    """Return every value if there are few, and otherwise quantiles.

    A value that fills much of a column, such as 0 in an amount, counts for one bin only, or it would take them all.
    """
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= BINS + 1:
        return distinct
    weights = counts.astype(float)
    for _ in range(8):  # each cut lowers a bin's share again
        weights = np.minimum(weights, weights.sum() / BINS)
    ranks = np.cumsum(weights) - weights / 2
    return np.unique(
        distinct[np.rint(np.interp(np.linspace(0, weights.sum(), BINS + 1), ranks, range(len(ranks)))).astype(int)]
    )
