"""Where a model and the batches of a split don't suit each other."""

from collections.abc import Callable, Iterator

import keras
import tensorflow as tf

from runner.aliases import Tensor
from runner.config.schema import TrainingSettings
from runner.data.prepare import PreparedData
from runner.data.splits import ArraySplit, Batch, StreamSplit, leaves
from runner.data.streams.py_dataset import PyDatasetSplit
from runner.engine.feeds.arrays import ArrayFeed
from runner.engine.feeds.base import Feed
from runner.engine.feeds.stream import StreamFeed
from runner.engine.objective.objective import StepLog
from runner.errors import DataError, bad_setting
from runner.internals.layers import all_layers
from runner.models.building import stateful_layers

Step = Callable[[Batch, Tensor], StepLog]


def may_leave_a_single_row(feed: Feed, batch_size: int) -> bool:
    """Whether a replica may get one row of a short batch, while it gets more of a full one."""
    assert isinstance(feed, ArrayFeed | StreamFeed)
    split, replicas = feed.split, feed.shard.total
    if isinstance(split, ArraySplit):
        return batch_size >= 2 * replicas > len(split) % batch_size > 0 and len(split) > batch_size
    rows = max(leaves(batch)[0].shape[0] for batch in split.first_batches)
    return bool(rows >= 2 * replicas and (split.rows is None or 0 < split.rows % batch_size < 2 * replicas))


def skipping_single_row_statistics(step: Step, model: keras.Model) -> Step:
    """Return a step in which one row leaves batch norm's moving statistics as they were. Its variance is 0."""

    def guarded(batch: Batch, rate: Tensor) -> StepLog:
        layers = (each for each in all_layers(model) if isinstance(each, keras.layers.BatchNormalization))
        moving = [(each.moving_mean, each.moving_variance) for each in layers if each.built and each.trainable]
        variables = [variable.value for pair in moving for variable in pair]
        before = [variable.read_value() for variable in variables]
        step_log = step(batch, rate)
        for variable, value in zip(variables, before, strict=True):
            variable.assign(tf.where(step_log.rows > 1, variable.read_value(), value))
        return step_log

    return guarded


def stateful_warnings(model: keras.Model, data: PreparedData) -> Iterator[str]:
    """Yield a warning if a config or a script has asked for a stateful layer's batches in a random order."""
    layers = stateful_layers(model)
    if layers and data.shuffle and isinstance(data.splits["train"], ArraySplit | PyDatasetSplit):
        yield (
            f"The layer {layers[0].name!r} carries its state from batch to batch, but the batches are shuffled. "
            "Turn shuffling off (training.shuffle: false)."
        )


def require_full_batches(model: keras.Model, data: PreparedData, training: TrainingSettings) -> None:
    """Refuse a short last batch if a stateful layer keeps a state for each row of a full one."""
    for name, rows in data.rows.items() if stateful_layers(model) else ():
        size = training.batch_size if name == "train" else training.validation_batch_size or training.batch_size
        is_reached = name != "train" or not training.steps_per_epoch
        if rows and rows > size and rows % size and is_reached:
            cause = f"a stateful layer needs full batches, but the {name} split has {rows:,} rows"
            raise bad_setting(("training", "batch_size"), f"{cause}. Give each split a multiple of {size}.")


def require_divisible(data: PreparedData) -> None:
    """Refuse to share out a batch whose parts differ in length, such as a graph's nodes and edges."""
    for name, split in data.splits.items():
        lengths = {leaf.shape[0] for leaf in leaves(split.first_batches[0])} if isinstance(split, StreamSplit) else ()
        if len(lengths) > 1:
            cause = f"A batch of the {name} split has parts of {min(lengths)} and of {max(lengths)} rows"
            raise DataError(f"{cause}, so it can't be divided among replicas. Train it on one device.")
