"""Passing the examples through a model's frozen front once, so that steps run only the layers after it."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import keras
import numpy as np
import tensorflow as tf

from runner.aliases import Array, Note, Tensor
from runner.data.prepare import PreparedData
from runner.data.spec import DataSpec, unnamed
from runner.data.splits import ArraySplit, Indices, StreamSplit, aligned, leaves
from runner.engine.execution import devices
from runner.internals.layers import all_layers, model_variables, own_weights
from runner.models.front import BATCH_ROWS, Front, front_of
from runner.models.language.decoder import Decoder

_SHARED_PARAMETERS = 100_000
_FEATURE = "front:"  # with a number, the name of a feature among a batch's inputs


class CurrentSplits(Mapping[str, ArraySplit | StreamSplit]):
    """A run's splits as its steps take them now: with features for inputs while the front is frozen.

    Streams and augmented examples differ from epoch to epoch, so they stay as they are. Features are no state: they
    follow from the examples and the frozen weights, and a resume computes the same bits again.
    """

    def __init__(self, data: PreparedData, front: Front | None, progress: Note) -> None:
        self._data, self._front, self._progress = data, front, progress
        self._featured: dict[str, ArraySplit] | None = None

    def __getitem__(self, name: str) -> ArraySplit | StreamSplit:
        if self._front is None or not self._front.is_frozen:
            return self._data.splits[name]
        if self._featured is None:
            self._featured = self._compute(self._front)
        return (self._data.splits | self._featured)[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._data.splits)

    def __len__(self) -> int:
        return len(self._data.splits)

    def _compute(self, front: Front) -> dict[str, ArraySplit]:
        splits = {name: split for name, split in self._data.splits.items() if isinstance(split, ArraySplit)}
        if self._data.source.augment:
            splits.pop("train", None)
        if not splits:
            return {}
        forward = _traced(front, self._data.spec, next(iter(splits.values())))
        # Held-out splits share the training split's arrays. So do their features, and each row keeps its number.
        shared = {id(split.arrays): split for split in splits.values()}
        arrays = {key: split.arrays | {"x": _empty_features(front, split)} for key, split in shared.items()}
        done, total = 0, sum(map(len, splits.values()))
        for split in splits.values():
            for positions in _batches(split):
                self._progress(f"Computing the frozen layers' features: {done:,} of {total:,} examples")
                computed = forward(_inputs(split, positions))
                for stored, values in zip(arrays[id(split.arrays)]["x"].values(), computed, strict=True):
                    stored[split.rows[positions]] = values.numpy()
                done += len(positions)
        return {name: replace(split, arrays=arrays[id(split.arrays)]) for name, split in splits.items()}


def features_in(inputs: object) -> list[Tensor] | None:
    """Return the front's features if a batch has those for inputs, else None."""
    if not isinstance(inputs, Mapping) or f"{_FEATURE}0" not in inputs:
        return None
    return [inputs[f"{_FEATURE}{index}"] for index in range(len(inputs))]


def frozen_positions(model: keras.Model) -> list[int]:
    """Return where, among a model's variables, the weights of frozen layers are: a front's, or any that are large."""
    front = front_of(model)
    layers = all_layers(front.features if front else model)
    weights = [weight for layer in layers if not layer.trainable for weight in own_weights(layer)]
    is_large = isinstance(model, Decoder) or sum(math.prod(each.shape) for each in weights) >= _SHARED_PARAMETERS
    frozen = set(map(id, weights if front or is_large else ()))
    return [position for position, each in enumerate(model_variables(model) if frozen else ()) if id(each) in frozen]


def _traced(front: Front, spec: DataSpec, split: ArraySplit) -> Callable[[dict[str, Tensor]], list[Tensor]]:
    @devices.placing_operations()
    def forward(inputs: dict[str, Tensor]) -> Tensor:
        return tf.nest.flatten(front.features(unnamed(spec.scale_inputs(inputs)), training=False))

    signature = {name: tf.TensorSpec((None, *x.shape[1:]), x.dtype) for name, x in _inputs(split, np.arange(1)).items()}
    return tf.function(forward, [signature], autograph=False)  # type: ignore[no-any-return]


def _inputs(split: ArraySplit, positions: Indices) -> dict[str, Tensor]:
    return {name: tf.constant(x) for name, x in split.take(positions)["x"].items()}


def _empty_features(front: Front, split: ArraySplit) -> dict[str, Array]:
    rows = len(leaves(split.arrays)[0])

    def zeros(feature: Tensor) -> Array:
        dtype = split.floats if "float" in feature.dtype else feature.dtype
        return aligned(np.broadcast_to(np.zeros((), dtype), (rows, *feature.shape[1:])), split.floats)

    return {f"{_FEATURE}{index}": zeros(each) for index, each in enumerate(front.features.outputs)}


def _batches(split: ArraySplit) -> list[Indices]:
    """Return each batch's positions. Texts are sorted by length, since a batch costs as much as its longest one."""
    lengths = np.zeros(len(split), int)
    for x in split.arrays["x"].values():
        if x.dtype.kind in "TUSO" and len(x.shape) == 1:
            lengths += [len(text) for text in x[split.rows]]
    return np.split(np.argsort(lengths, kind="stable"), range(BATCH_ROWS, len(split), BATCH_ROWS))
