"""A graph convolution network (Kipf and Welling, 2017) that labels the nodes of one graph.

Every step sees the whole graph. A split is a mask over its nodes, given as sample weights.
"""

from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
import polars as pl
import tensorflow as tf

import runner

SPLITS = ("train", "validation", "test")


@runner.register_data
def citation_graph(path: Path) -> runner.Data:
    """Papers and the citations between them, from two files in the folder `path`.

    papers.csv has the columns paper, topic, split (train, validation, test, or anything else for none) and words, which
    are numbers with spaces between them. citations.csv has the columns paper and other.
    """
    files = [path / "papers.csv", path / "citations.csv"]
    papers = _read(files[0], ["paper", "topic", "split", "words"])
    citations = _read(files[1], ["paper", "other"])
    nodes = {paper: index for index, paper in enumerate(papers["paper"])}
    if unknown := {*citations["paper"], *citations["other"]} - set(nodes):
        raise runner.DataError(f"{files[1]} names the paper {min(unknown)!r}, which {files[0].name} doesn't have.")
    edges = np.array([[nodes[paper] for paper in pair] for pair in citations.rows()], np.int64).reshape(-1, 2)
    inputs = {"words": _word_shares(papers["words"].to_list()), "adjacency": _adjacency(edges, len(nodes))}
    topics, labels = np.unique(papers["topic"].to_numpy(), return_inverse=True)

    def masked(split: str) -> Callable[[int], tf.data.Dataset]:
        mask = (papers["split"] == split).to_numpy().astype(np.float32)
        if not mask.any():
            raise runner.DataError(f"No paper in {files[0]} has the split {split!r}.")
        graph = tf.data.Dataset.from_tensors((inputs, labels, mask))
        return lambda seed: graph

    return runner.Data(*map(masked, SPLITS), classes=topics.tolist(), batched=True, files=files)


def _read(file: Path, columns: list[str]) -> pl.DataFrame:
    try:
        return pl.read_csv(file, columns=columns, infer_schema=False).select(columns).fill_null("")
    except (OSError, pl.exceptions.PolarsError) as error:
        raise runner.DataError(f"Can't read the columns {', '.join(columns)} from {file}: {error}") from None


def _word_shares(texts: list[str]) -> tf.SparseTensor:
    """Return [papers, words], where each paper's words share a weight of 1."""
    pairs = np.unique([(paper, int(word)) for paper, text in enumerate(texts) for word in text.split()], axis=0)
    counts = np.bincount(pairs[:, 0])
    return tf.SparseTensor(pairs, (1 / counts[pairs[:, 0]]).astype(np.float32), (len(texts), pairs[:, 1].max() + 1))


def _adjacency(edges: np.ndarray, nodes: int) -> tf.SparseTensor:
    """Return [nodes, nodes] with edges both ways and to each node itself, divided by the roots of both degrees."""
    loops = np.stack([np.arange(nodes)] * 2, axis=1)
    pairs = np.unique(np.concatenate([edges, edges[:, ::-1], loops]), axis=0)
    degrees = np.bincount(pairs[:, 0])
    return tf.SparseTensor(pairs, (degrees[pairs].prod(axis=1) ** -0.5).astype(np.float32), (nodes, nodes))


@keras.saving.register_keras_serializable("gcn")
class SparseDropout(keras.layers.Dropout):
    """Drops some of a sparse tensor's values, without drawing a number for each of its zeros."""

    def call(self, inputs: tf.SparseTensor, training: bool = False) -> tf.SparseTensor:
        return inputs.with_values(super().call(inputs.values, training))


@keras.saving.register_keras_serializable("gcn")
class Neighbours(keras.layers.Layer):
    """Gives each node the weighted sum of its neighbours' values."""

    def call(self, values: tf.Tensor, adjacency: tf.SparseTensor) -> tf.Tensor:
        return tf.sparse.sparse_dense_matmul(adjacency, values)

    def compute_output_spec(self, values: keras.KerasTensor, adjacency: keras.KerasTensor) -> keras.KerasTensor:
        return keras.KerasTensor(values.shape, values.dtype)


@runner.register_model
def gcn(spec: runner.DataSpec, hidden: int = 16, dropout: float = 0.5, l2: float = 2.5e-4) -> keras.Model:
    """Two graph convolutions. The defaults are the paper's, whose penalty of 5e-4 is on half the sum of squares."""
    words = keras.Input(spec.input_shape["words"], sparse=True, name="words")
    adjacency = keras.Input((None,), sparse=True, name="adjacency")
    x = SparseDropout(dropout)(words)
    x = keras.layers.Dense(hidden, use_bias=False, kernel_regularizer=keras.regularizers.L2(l2))(x)
    x = keras.layers.ReLU()(Neighbours()(x, adjacency))
    x = keras.layers.Dense(spec.outputs, use_bias=False)(keras.layers.Dropout(dropout)(x))
    return keras.Model({"words": words, "adjacency": adjacency}, Neighbours()(x, adjacency))
