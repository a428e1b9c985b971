"""Splits that are tf.data pipelines."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from runner.compat.tensorflow import is_unordered, pipeline_stages
from runner.data.array_splits import as_tree
from runner.data.spec import Input, Target
from runner.data.splits import StreamSplit, Tree, map_tree
from runner.data.targets import TargetRequest, describe_classes, describe_numbers, infer_task
from runner.errors import DataError, bad_setting, first_lines

PROBE_SEED = 1  # also the seed of every validation and test, so that each sees the same examples
_PROBE_BATCHES = 3


def stream_split(make: Callable[[int], Any], split: str, batch_size: int | None) -> StreamSplit:
    """`batch_size` is None for a pipeline that yields whole batches."""
    subject = f"The {split} split"

    def examples(seed: int) -> Any:
        dataset = make(seed)
        if not isinstance(dataset, tf.data.Dataset):
            raise DataError(f"{subject} is a function, so it must return a tf.data.Dataset, not {type(dataset)}.")
        return dataset

    def as_batch(*parts: Any) -> Tree:
        return map_tree(_single_precision, as_tree(parts, subject))

    def batches(seed: int) -> Any:
        dataset = examples(seed).batch(batch_size) if batch_size else examples(seed)
        options = tf.data.Options()
        options.deterministic = True
        return dataset.map(tf.autograph.experimental.do_not_convert(as_batch)).with_options(options)

    probe = examples(PROBE_SEED)
    if batch_size and _looks_batched(probe):
        raise DataError(f"{subject} already yields batches. Remove its batch(), or give Data(batched=True).")
    count = int(probe.cardinality())
    endless = count == tf.data.INFINITE_CARDINALITY
    if endless and split != "train":
        raise DataError(f"{subject} never ends. Remove its repeat().")
    length = None if count < 0 else -(-count // (batch_size or 1))
    return StreamSplit(batches, length, count if count >= 0 and batch_size else None, endless)


def first_batches(split: StreamSplit, name: str) -> list[Tree]:
    found = list(_read(split.batches(PROBE_SEED).take(_PROBE_BATCHES), name))
    if not found:
        raise DataError(f"The {name} split has no examples.")
    return found


def counted(split: StreamSplit) -> StreamSplit:
    """The split with its length, at the price of reading it once."""
    return replace(split, length=sum(1 for _ in _read(split.batches(PROBE_SEED), "train")))


def all_labels(split: StreamSplit, target: str) -> Iterator[Any]:
    labels = split.batches(PROBE_SEED).map(tf.autograph.experimental.do_not_convert(lambda tree: tree["y"][target]))
    return (batch.numpy() for batch in _read(labels, "train"))


def describe_inputs(split: StreamSplit, sample: Tree) -> dict[str, Input]:
    specs = split.batches(PROBE_SEED).element_spec["x"]
    return {
        name: Input(
            _row_shape(spec, sample["x"][name]),
            spec.dtype.name,
            tuple(size or 1 for size in sample["x"][name].shape[1:]),
            isinstance(spec, tf.SparseTensorSpec),
        )
        for name, spec in specs.items()
    }


def describe_target(split: StreamSplit, sample: Tree, name: str, request: TargetRequest) -> Target:
    if request.positive is not None:
        raise bad_setting(("data", "positive"), "can't be applied to a tf.data split. Give the positive class label 1.")
    y = sample["y"][name]
    shape = _row_shape(split.batches(PROBE_SEED).element_spec["y"][name], y)
    task = request.task or _infer_task(y, request)
    if task != "classification":
        return describe_numbers(shape, task, request)
    if not (y.dtype.is_integer or y.dtype.is_bool):
        raise DataError(f"{request.subject} is {y.dtype.name}, but tf.data must give classes as numbers from 0.")
    if request.classes is None and split.endless:
        raise DataError("The train split never ends, so its classes can't be counted. Give Data(classes=...).")
    if request.classes is None:
        request = replace(request, classes=max(2, 1 + max(int(batch.max()) for batch in all_labels(split, name))))
    classes = list(describe_numbers(shape, task, request).classes or ())
    return describe_classes(classes, shape[:-1] if shape[-1:] == (1,) else shape, request.subject)


def as_arrays(batches: list[Tree]) -> list[Any]:
    """The batches' content, for comparing and hashing."""
    tensors = tf.nest.flatten(batches, expand_composites=True)
    return [np.array(each.numpy().tolist()) if each.dtype == tf.string else each.numpy() for each in tensors]


def unrepeatable_because(split: StreamSplit, name: str) -> str | None:
    """Why the same seed may not give the same batches, if so. Reading twice catches what no scan of the code could."""
    once, again = (as_arrays(first_batches(split, name)) for _ in range(2))
    if len(once) != len(again) or any(a.tobytes() != b.tobytes() for a, b in zip(once, again, strict=True)):
        return "gives other batches each time it is built with the same seed"
    for stage in pipeline_stages(split.batches(PROBE_SEED)):
        if is_unordered(stage):
            return "has a stage with deterministic=False"
    return None


def _looks_batched(dataset: Any) -> bool:
    """Windows over a sequence are made with batch() too, but have a known length."""
    shapes = [spec.shape for spec in tf.nest.flatten(dataset.element_spec)]
    all_open = all(shape.rank and shape[0] is None for shape in shapes)
    return all_open and any(type(stage).__name__.endswith("BatchDataset") for stage in pipeline_stages(dataset))


def _infer_task(y: Any, request: TargetRequest) -> Any:
    """One batch can't show how many values there are, so go by the type."""
    if y.dtype.is_floating:
        is_matrix = infer_task(y.numpy(), has_classes=False) != "regression" and y.shape.rank == 2 and y.shape[1] > 1
        if is_matrix:
            raise DataError(f"{request.subject} is a matrix of 0 and 1. Give the task, or classes as numbers from 0.")
        return "regression"
    return "classification"


def _row_shape(spec: Any, sample: Any) -> tuple[int | None, ...]:
    if spec.shape.rank is None:
        raise DataError(f"A tf.data split gives a tensor of unknown rank, here {sample.shape}. Use tf.ensure_shape.")
    if spec.shape.rank == 0:
        raise DataError("With batched=True a split must yield whole batches, but it yields single values.")
    return tuple(spec.shape[1:])


def _single_precision(tensor: Any) -> Any:
    return tf.cast(tensor, tf.float32) if tensor.dtype == tf.float64 else tensor


def _read(dataset: Any, split: str) -> Iterator[Any]:
    try:
        yield from dataset
    except tf.errors.OpError as error:
        raise DataError(f"The {split} split can't be read: {first_lines(error)}") from error
