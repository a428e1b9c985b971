"""A transformer decoder of the Llama, Qwen or GPT-2 family, with optional low-rank adapters.

keras-hub's backbones can't restart positions within a row, which packing needs. Here all blocks are calls of one
function, so a deep model is traced and optimised as quickly as a shallow one.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import keras
import numpy as np
import tensorflow as tf

from runner.aliases import Array, Tensor
from runner.data.sources.chat.packing import NOT_LEARNED, PADDING, SHARED
from runner.hub.architecture import HEAD, Architecture, Shapes
from runner.internals.tensorflow import shared_function
from runner.models.language.block import Block, KeysAndValues, Places

Cache = list[KeysAndValues]  # of each block

_HIDDEN = -1e30  # added to the attention's scores. Infinity would give NaN where padding sees nothing
_LENGTH_STEP = 8  # oneDNN keeps a kernel for each shape that it has met


class Weights(keras.Layer):
    """Weights by name. Without `values`, which come in the order of the `shapes`, they start at zero."""

    def __init__(self, shapes: Shapes, values: Iterator[Array] | None, name: str, trainable: bool = True) -> None:
        super().__init__(name=name)
        first = (lambda shape, dtype: tf.constant(next(values), dtype)) if values else "zeros"
        self.by_name = {key: self.add_weight(shape, first, name=key) for key, shape in shapes.items()}
        self.trainable, self.built = trainable, True

    def arrays(self) -> dict[str, Array]:
        """Return the values, without a copy."""
        return {name: np.asarray(weight.value.read_value()) for name, weight in self.by_name.items()}

    def tensors(self, scope: str = "", start: str = "") -> dict[str, Tensor]:
        """Return those under a scope whose names there have this start."""
        found = ((name, each) for name, each in self.by_name.items() if name.startswith(scope + start))
        return {name.removeprefix(scope): tf.convert_to_tensor(each.value) for name, each in found}


class Decoder(keras.Model):
    """Gives the logits of each next token, for token ids of the shape [rows, tokens].

    The base's weights have the names that Transformers gives them. The adapters of all blocks are stacked, since an
    optimizer's step for hundreds of small weights takes long to trace.

    Args:
        architecture: Its layout.
        values: The base's weights, or None if a checkpoint will bring them.
        adapted: The linear modules of a block that get an adapter. With any, the base is frozen.
        rank: That of the adapters.
        alpha: They are scaled by `alpha / rank`.
    """

    is_built_whole = True  # so that no sample batch need pass through it

    def __init__(
        self,
        architecture: Architecture,
        values: Iterator[Array] | None,
        adapted: Sequence[str],
        rank: int,
        alpha: float,
    ) -> None:
        super().__init__(name="language_model")
        self.architecture, self.adapted, self.rank, self.alpha = architecture, tuple(adapted), rank, alpha
        self.base = Weights(architecture.shapes(), values, "base", trainable=not adapted)
        generator, first = np.random.default_rng(np.random.randint(2**31)), {}  # the run has seeded NumPy
        for name in adapted:
            depth, (inputs, outputs) = architecture.depth, architecture.linear_modules()[name]
            first[f"{name}.lora_A.weight"] = generator.uniform(-1, 1, (depth, rank, inputs)) / math.sqrt(inputs)
            first[f"{name}.lora_B.weight"] = np.zeros((depth, outputs, rank))
        self.lora = Weights({name: each.shape for name, each in first.items()}, iter(first.values()), "lora")
        self.built = True

    def adapters(self) -> dict[str, Array]:
        """Return the adapters' matrices by the names that peft gives them."""
        stacks, blocks = self.lora.arrays().items(), self.architecture.blocks()
        return {f"{block}.{name}": stack[index] for name, stack in stacks for index, block in enumerate(blocks)}

    def merged(self, adapters: Mapping[str, Array]) -> dict[str, Array]:
        """Return the base's weights with these `adapters` added in."""
        arrays, scale = self.base.arrays(), np.float32(self.alpha / self.rank)
        for name in (f"{block}.{module}" for block in self.architecture.blocks() for module in self.adapted):
            change = adapters[f"{name}.lora_B.weight"] @ adapters[f"{name}.lora_A.weight"] * scale
            arrays[f"{name}.weight"] = arrays[f"{name}.weight"] + (change.T if self.architecture.is_gpt2 else change)
        return arrays

    @contextmanager
    def holding(self, arrays: Mapping[str, Array]) -> Iterator[None]:
        """Inside the block, be the model with these of the base's weights, and adapters that add nothing."""
        changes = [(self.base.by_name[name], array) for name, array in arrays.items()]
        changes += [(each, np.zeros(each.shape, "float32")) for each in self.lora.weights]
        before = [(weight, weight.value.read_value()) for weight, _ in changes]
        try:
            for weight, value in changes:
                weight.assign(value)
            yield
        finally:
            for weight, value in before:
                weight.assign(value)

    def call(self, tokens: Tensor) -> Tensor:
        order = tf.range(tf.shape(tokens)[1])
        states, _ = self.states(tokens, order[None], (order[:, None] >= order)[None])
        return tf.reshape(self.logits(states), (*tf.unstack(tf.shape(tokens)), self.architecture.vocabulary))

    def token_losses(self, row: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Return the loss of each learned token in one row of the source `chat`, and the segment that it lies in.

        The padding is cut off, and logits, which would take most of the memory, are computed only for those tokens.
        """
        length = tf.math.count_nonzero(row["segments"] != PADDING, dtype=tf.int32)
        row = {name: each[: -(-tf.maximum(length, 1) // _LENGTH_STEP) * _LENGTH_STEP] for name, each in row.items()}
        segments, order = row["segments"], tf.range(tf.size(row["tokens"]))
        sees = (order[:, None] >= order) & ((segments[:, None] == segments) | (segments == SHARED))
        states, _ = self.states(row["tokens"][None], row["positions"][None], sees[None])
        learned = tf.where((row["labels"] != NOT_LEARNED) & (segments != PADDING))
        logits, labels = self.logits(tf.gather_nd(states, learned)), tf.gather_nd(row["labels"], learned)
        return tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits), tf.gather_nd(segments, learned)

    def states(
        self, tokens: Tensor, positions: Tensor, sees: Tensor, past: Cache | None = None
    ) -> tuple[Tensor, Cache]:
        """Return the last block's output as [rows × tokens, width], and the cache with these tokens added.

        Args:
            tokens: [rows, tokens].
            positions: Likewise.
            sees: Whether each token attends to each other one: [rows, tokens, tokens in `past` + tokens].
            past: The cache of earlier tokens.
        """
        layout, places = self.architecture, self._places(positions, sees)
        x = self._embed(layout.embeddings, tokens)
        if layout.is_gpt2:
            x += self._embed("transformer.wpe", tf.broadcast_to(positions, tf.shape(tokens)))
        block, cache = self._block if tf.executing_eagerly() else shared_function(self._block), []
        adapters = {name: tf.unstack(stack) for name, stack in self.lora.tensors().items()}
        for index, name in enumerate(layout.blocks()):
            weights = self.base.tensors(f"{name}.") | {key: each[index] for key, each in adapters.items()}
            x, cached = block(x, weights, places, past[index] if past else None)
            cache += [cached] if cached else []
        return x, cache

    def logits(self, states: Tensor) -> Tensor:
        """Return [tokens, vocabulary] for some rows of `states`."""
        layout = self.architecture
        scope, _, norm = layout.final_norm.partition(".")
        normed = Block(layout, self.base.tensors(f"{scope}.", norm), 0).norm(states, norm)
        return tf.matmul(normed, self._table(layout.embeddings if layout.is_tied else HEAD), transpose_b=True)

    def _block(
        self, x: Tensor, weights: dict[str, Tensor], places: Places, past: KeysAndValues | None
    ) -> tuple[Tensor, KeysAndValues | None]:
        """The gradient of a function is taken for all its inputs, unless it is stopped."""
        frozen = {name: tf.stop_gradient(each) for name, each in weights.items() if ".lora_" not in name}
        weights = weights if self.base.trainable else weights | frozen
        return Block(self.architecture, weights, self.alpha / self.rank)(
            x, Places(*map(tf.stop_gradient, places)), past
        )

    def _places(self, positions: Tensor, sees: Tensor) -> Places:
        frequencies = tf.constant(self.architecture.frequencies, tf.float32)
        angles = tf.cast(positions, tf.float32)[..., None, None] * frequencies
        cosines, sines, bias = tf.cos(angles), tf.sin(angles), tf.where(sees, 0.0, _HIDDEN)[:, None, None]
        return Places(bias, tf.concat([cosines, cosines], -1), tf.concat([-sines, sines], -1))

    def _embed(self, name: str, ids: Tensor) -> Tensor:
        return tf.gather(self._table(name), tf.reshape(ids, [-1]))

    def _table(self, name: str) -> Tensor:
        return tf.convert_to_tensor(self.base.by_name[f"{name}.weight"].value)
