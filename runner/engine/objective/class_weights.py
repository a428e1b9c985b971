"""The weight of each class, as `training.class_weights` gives it or balanced by counting."""

from collections.abc import Callable, Iterator

import keras
import numpy as np
import tensorflow as tf

from runner.aliases import Array, Tensor
from runner.data.prepare import PreparedData
from runner.data.spec import DataSpec, unnamed
from runner.data.splits import ArraySplit, Batch, map_batch
from runner.data.streams.probing import training_batches
from runner.data.targets.encoding import in_class_order
from runner.data.targets.soft_labels import are_soft, distribution_of
from runner.engine.objective.heads import Head
from runner.engine.objective.objective import output_for
from runner.errors import bad_setting
from runner.internals.layers import keras_mask
from runner.models.building import has_fixed_batch, has_forward_pass

_PATH = ("training", "class_weights")
_COUNTED_ROWS = 256  # at a time, where the model must be called for its mask

MaskOf = Callable[[dict[str, Tensor]], Tensor | None]


def add_class_weights(
    heads: list[Head], setting: str | dict[str, float], data: PreparedData, model: keras.Model
) -> None:
    """Set the class weights of the heads that classify."""
    classifiers = [head for head in heads if head.target.task == "classification"]
    if not classifiers or (len(classifiers) > 1 and setting != "balanced"):
        raise bad_setting(_PATH, f"needs one classification target, but the data has {len(classifiers)}.")
    for head in classifiers:
        if isinstance(setting, str):
            head.class_weights = balanced_weights(head, data, model)
        else:
            head.class_weights = in_class_order(setting, head.target)


def balanced_weights(head: Head, data: PreparedData, model: keras.Model) -> list[float]:
    """Return the weights that give every class the same total in the training split."""
    counts = _class_counts(head, data, model)
    return [float(each) for each in counts.sum() / np.count_nonzero(counts) / np.where(counts, counts, 1)]


def _class_counts(head: Head, data: PreparedData, model: keras.Model) -> Array:
    """Count the labels that the loss counts: not those that are negative, ignored, masked or of no weight."""
    target, counts = head.target, np.zeros(len(head.target.classes or ()))
    mask_of = _mask_function(head.name, data.spec, model) if target.shape and has_forward_pass(model) else None
    for batch in _batches(data, model, with_inputs=mask_of is not None):
        y = np.asarray(batch["y"][head.name])
        is_soft = are_soft(target, y)
        labels = distribution_of(target, y) if is_soft else y.reshape(y.shape[: len(target.shape) + 1]).astype(int)
        kept = np.ones(labels.shape[:-1], bool) if is_soft else labels >= 0  # [rows, ...positions]
        for weights in (batch["w"].get(head.name), mask_of(batch["x"]) if mask_of else None):
            if weights is not None:
                kept &= _with_rank(np.asarray(weights), kept.ndim) > 0
        counts += labels[kept].sum(axis=0) if is_soft else np.bincount(labels[kept], minlength=len(counts))
    ignored = head.loss_entry.get("ignore_class") if isinstance(head.loss_entry, dict) else None
    return np.where(np.arange(len(counts)) == ignored, 0, counts)


def _batches(data: PreparedData, model: keras.Model, with_inputs: bool) -> Iterator[Batch]:
    train = data.splits["train"]
    if not isinstance(train, ArraySplit):
        if train.endless:
            raise bad_setting(_PATH, "can't be balanced on data that never ends. Give a mapping.")
        yield from training_batches(train)
    elif with_inputs:
        size = model.inputs[0].shape[0] if has_fixed_batch(model) else _COUNTED_ROWS
        for start in range(0, len(train), size):
            yield map_batch(tf.constant, train.take(slice(start, start + size)))
    else:
        yield ArraySplit(train.arrays | {"x": {}}, train.rows, train.floats, train.files).take(slice(None))


def _mask_function(target: str, spec: DataSpec, model: keras.Model) -> MaskOf:
    """Return a function that gives the mask on the model's output. As a graph, it computes nothing else."""

    def mask_of(inputs: dict[str, Tensor]) -> Tensor | None:
        outputs = model(unnamed(spec.scale_inputs(inputs)), training=False)
        return keras_mask(tf.nest.flatten(output_for(target, outputs, model))[0])

    traced = tf.function(mask_of, autograph=False, reduce_retracing=True)

    def traced_if_possible(inputs: dict[str, Tensor]) -> Tensor | None:
        try:
            return traced(inputs)
        except (tf.errors.OperatorNotAllowedInGraphError, AttributeError):  # a model for `compile: eager`
            return mask_of(inputs)

    return traced_if_possible


def _with_rank(weights: Array, rank: int) -> Array:
    return weights.reshape((*weights.shape, *[1] * rank)[:rank])
