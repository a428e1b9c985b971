"""The inside of a tf.data pipeline, and how Keras turns a PyDataset's batches into tensors."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np
import tensorflow as tf
from keras.src.trainers.data_adapters import data_adapter_utils
from tensorflow.core.framework import tensor_pb2

Nested = TypeVar("Nested")

_SHUFFLE = "Iterator::Root::Shuffle"
_SHUFFLE_FIELDS = ("num_random_samples", "seed", "seed2", "epoch", "num_elements", "slices_size")


def pipeline_stages(dataset: tf.data.Dataset) -> Iterator[tf.data.Dataset]:
    """Yield a dataset and every dataset that it reads from."""
    yield dataset
    for source in stage_inputs(dataset):
        yield from pipeline_stages(source)


def stage_inputs(stage: tf.data.Dataset) -> list[tf.data.Dataset]:
    """Return the datasets that a stage reads from directly."""
    return list(stage._inputs())


def is_unordered(stage: tf.data.Dataset) -> bool:
    """Whether a stage was made with `deterministic=False`."""
    return getattr(stage, "_deterministic", None) == "false"


def is_batch(stage: tf.data.Dataset) -> bool:
    """Whether a stage was made by `batch` or `padded_batch`."""
    return type(stage).__name__.endswith("BatchDataset")


def is_cache(stage: tf.data.Dataset) -> bool:
    """Whether a stage was made by `cache`."""
    return type(stage).__name__ == "CacheDataset"


def is_shuffle(stage: tf.data.Dataset) -> bool:
    """Whether a stage was made by `shuffle`."""
    return type(stage).__name__ == "_ShuffleDataset"


def shuffle_seeds(shuffle: tf.data.Dataset) -> tuple[int, int]:
    """Return the global seed and a shuffle's own, as it took them. Both are 0 if it has neither."""
    return int(shuffle._seed), int(shuffle._seed2)


def repeat_count(stage: tf.data.Dataset) -> int:
    """Return how often a stage reads its input: 1 for all but `repeat`, and -1 for ever."""
    return int(stage._count) if type(stage).__name__ == "_RepeatDataset" else 1


def held_tensors(stage: tf.data.Dataset) -> list[tf.Tensor]:
    """Return the data inside a stage made by `from_tensor_slices` or `from_tensors`."""
    return [each for each in getattr(stage, "_tensors", ()) if each.dtype not in (tf.variant, tf.resource)]


def seed_variables(dataset: tf.data.Dataset) -> list[tf.Variable]:
    """Return the state of the seed generators that a pipeline's functions draw from, as Keras's random layers do."""
    functions = [each.function for stage in pipeline_stages(dataset) for each in stage._functions()]
    found = {id(each): each for function in functions for each in function.variables}
    return [each for each in found.values() if "seed_generator_state" in each.name]


def draws_numbers(dataset: tf.data.Dataset) -> bool:
    """Whether any function of a pipeline draws random numbers, in an order that its threads could change."""
    graphs = [each.function.graph.as_graph_def() for stage in pipeline_stages(dataset) for each in stage._functions()]
    nodes = [
        node for graph in graphs for node in (*graph.node, *(n for f in graph.library.function for n in f.node_def))
    ]
    return bool(seed_variables(dataset)) or any(node.op.startswith(("Random", "TruncatedNormal")) for node in nodes)


def in_order(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Return the dataset with one thread for its functions, which then draw their numbers in the same order."""
    options = tf.data.Options()
    options.threading.private_threadpool_size = 1
    return dataset.with_options(options)


def set_shuffle_count(shuffle: tf.data.Dataset, count: int) -> None:
    """Make a shuffle stage give the order that it would after `count` iterations.

    A shuffle draws two numbers for each iterator that is made of it, from a generator that no function reaches.
    Restoring a saved iterator sets that generator's position, so this writes the state of one that was never read.
    """
    position = dict.fromkeys(_SHUFFLE_FIELDS, 0) | {"epoch_num_random_samples": 2 * count, "end_of_input_sequence": 1}
    parts = [_saved_part(_SHUFFLE, position), _saved_part(f"{_SHUFFLE}:buffer", {"num_elements": 0})]
    saved = tensor_pb2.TensorProto(
        dtype=tf.variant.as_datatype_enum, tensor_shape=tf.TensorShape([len(parts)]).as_proto(), variant_val=parts
    )
    iterator = iter(_unoptimised(shuffle))
    state = tf.io.parse_tensor(saved.SerializeToString(), tf.variant)
    tf.raw_ops.DeserializeIterator(resource_handle=iterator._iterator_resource, serialized=state)


def _saved_part(name: str, fields: dict[str, int]) -> tensor_pb2.VariantTensorDataProto:
    return tensor_pb2.VariantTensorDataProto(
        type_name="tensorflow::Iterator",
        metadata="@@".join([name, *fields]).encode(),
        tensors=[tf.make_tensor_proto(value, tf.int64) for value in fields.values()],
    )


def _unoptimised(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Return the dataset without added stages, whose names would be part of a saved iterator."""
    options = tf.data.Options()
    options.autotune.enabled = False
    options.experimental_optimization.apply_default_optimizations = False
    options.experimental_optimization.inject_prefetch = False
    options.experimental_symbolic_checkpoint = False
    return dataset.with_options(options)


def batch_tensor(value: object) -> tf.Tensor:
    """Return an array, a list or a SciPy sparse matrix as a tensor."""
    if data_adapter_utils.is_scipy_sparse(value):
        return data_adapter_utils.scipy_sparse_to_tf_sparse(value)
    return value if tf.is_tensor(value) else tf.constant(np.asarray(value))


def common_spec(batches: Sequence[Nested]) -> Nested:
    """Return the tensor specs that fit all the batches. The batch axis, and any axis that varies, is left open."""
    specs: Nested = data_adapter_utils.get_tensor_spec(batches)
    return specs
