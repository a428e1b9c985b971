"""Describing a stream's inputs and targets to the model."""

from dataclasses import replace

import tensorflow as tf

from runner.aliases import Tensor
from runner.config.schema import Task
from runner.data.spec import Input, Target
from runner.data.splits import PROBE_SEED, StreamSplit
from runner.data.streams.probing import training_batches
from runner.data.targets.encoding import TargetRequest, describe_classes, describe_numbers, infer_task
from runner.data.targets.soft_labels import as_distribution, has_fractions, is_distribution
from runner.errors import DataError, bad_setting


def describe_inputs(split: StreamSplit) -> dict[str, Input]:
    """Return each input's shape and type."""
    specs, sample = split.batches(PROBE_SEED).element_spec["x"], split.first_batches[0]["x"]
    return {
        name: Input(
            _row_shape(spec, sample[name]),
            spec.dtype.name,
            tuple(size or 1 for size in sample[name].shape[1:]),
            isinstance(spec, tf.SparseTensorSpec),
            sample_rows=sample[name].shape[0] if split.is_batched else None,
        )
        for name, spec in specs.items()
    }


def describe_target(split: StreamSplit, name: str, request: TargetRequest) -> Target:
    """Return a target's task and shape. Classes that the source doesn't give are counted in a pass over the split."""
    if request.positive is not None:
        raise bad_setting(("data", "positive"), "can't be applied to a tf.data split. Give the positive class label 1.")
    y = split.first_batches[0]["y"][name]
    shape = _row_shape(split.batches(PROBE_SEED).element_spec["y"][name], y)
    task = request.task or _infer_task(y, request)
    if task != "classification":
        return describe_numbers(shape, task, request)
    if y.dtype.is_floating:
        return _describe_soft(split, name, shape, request)
    if not (y.dtype.is_integer or y.dtype.is_bool):
        raise DataError(f"{request.subject} is {y.dtype.name}, but tf.data must give classes as numbers from 0.")
    if request.classes is None:
        request = replace(request, classes=_count_classes(split, name))
    classes = list(describe_numbers(shape, task, request).classes or ())
    return describe_classes(classes, shape[:-1] if shape[-1:] == (1,) else shape, request.subject)


def _describe_soft(split: StreamSplit, name: str, shape: tuple[int | None, ...], request: TargetRequest) -> Target:
    """Describe labels that are probabilities. One-hot ones are among them, since later batches may be mixed."""
    first = [batch["y"][name].numpy() for batch in split.first_batches]
    if not any(map(has_fractions, first)) and max(y.max() for y in first) > 1:
        raise DataError(f"{request.subject} is {first[0].dtype}, but tf.data must give classes as numbers from 0.")
    count = max(as_distribution(y, request.subject).shape[-1] for y in first)
    given = replace(request, classes=count if request.classes is None else request.classes)
    classes = list(describe_numbers(shape, "classification", given).classes or ())
    if len(classes) != count:
        raise DataError(f"{request.subject} has soft labels for {count} classes, but there are {len(classes)}.")
    return describe_classes(classes, shape[:-1], request.subject)


def _count_classes(split: StreamSplit, name: str) -> int:
    if split.endless:
        raise DataError("The train split never ends, so its classes can't be counted. Give Data(classes=...).")
    return max(2, 1 + max(int(batch["y"][name].numpy().max()) for batch in training_batches(split)))


def _infer_task(y: Tensor, request: TargetRequest) -> Task:
    """Go by the type, since one batch can't show how many values there are."""
    if y.dtype.is_floating and request.classes is None:
        if y.shape.rank == 2 and is_distribution(y.numpy()):
            return "classification"
        is_matrix = infer_task(y.numpy(), has_classes=False) != "regression" and y.shape.rank == 2 and y.shape[1] > 1
        if is_matrix:
            raise DataError(f"{request.subject} is a matrix of 0 and 1. Give the task, or classes as numbers from 0.")
        return "regression"
    return "classification"


def _row_shape(spec: tf.TypeSpec, sample: Tensor) -> tuple[int | None, ...]:
    if spec.shape.rank is None:
        raise DataError(f"A tf.data split gives a tensor of unknown rank, here {sample.shape}. Use tf.ensure_shape.")
    if spec.shape.rank == 0:
        raise DataError("With batched=True a split must yield whole batches, but it yields single values.")
    return tuple(spec.shape[1:])
