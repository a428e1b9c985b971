"""The arithmetic of one transformer block. Its input and output are [rows × tokens, width]."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import tensorflow as tf

from runner.aliases import Tensor
from runner.hub.architecture import Architecture

KeysAndValues = tuple[Tensor, Tensor]  # each [rows, key heads, tokens, head size]


class Places(NamedTuple):
    """Where the tokens stand."""

    bias: Tensor  # added to the attention's scores: [rows, 1, 1, tokens, cached tokens + tokens]
    cosines: Tensor  # of the rotary angles: [rows, tokens, 1, head size]
    sines: Tensor  # likewise, negated in the first half


@dataclass(frozen=True)
class Block:
    """Computes with weights by their names within a block, such as `mlp.up_proj.weight`."""

    layout: Architecture
    weights: Mapping[str, Tensor]
    scale: float  # of the adapters

    def __call__(self, x: Tensor, places: Places, past: KeysAndValues | None) -> tuple[Tensor, KeysAndValues | None]:
        """Return the output and, if there is a cache, that with these tokens added."""
        is_gpt2 = self.layout.is_gpt2
        queries, keys, values = (
            tf.transpose(each, (0, 2, 1, 3))
            for each in self._heads(self.norm(x, "ln_1" if is_gpt2 else "input_layernorm"), places)
        )
        if past:
            past = keys, values = tf.concat([past[0], keys], 2), tf.concat([past[1], values], 2)
        attended = self._attend(queries, keys, values, places)
        x = _sum(x, self._linear(attended, "attn.c_proj" if is_gpt2 else "self_attn.o_proj"))
        return _sum(x, self._mlp(self.norm(x, "ln_2" if is_gpt2 else "post_attention_layernorm"))), past

    def norm(self, x: Tensor, name: str) -> Tensor:
        """Apply GPT-2's layer norm, or the others' RMS norm."""
        x = x - tf.reduce_mean(x, -1, keepdims=True) if self.layout.is_gpt2 else x
        x *= tf.math.rsqrt(tf.reduce_mean(tf.square(x), -1, keepdims=True) + self.layout.epsilon)
        return self._biased(x * self.weights[f"{name}.weight"], name)

    def _heads(self, x: Tensor, places: Places) -> list[Tensor]:
        """Return the queries, keys and values, as [rows, tokens, heads, head size]."""
        layout, rows = self.layout, tf.shape(places.bias)[0]
        if layout.is_gpt2:
            joined = tf.reshape(self._linear(x, "attn.c_attn"), (rows, -1, 3 * layout.heads, layout.head_size))
            return list(tf.split(joined, 3, 2))
        queries, keys, values = (
            tf.reshape(self._linear(x, f"self_attn.{part}_proj"), (rows, -1, heads, layout.head_size))
            for part, heads in (("q", layout.heads), ("k", layout.key_heads), ("v", layout.key_heads))
        )
        if layout.family == "qwen3":
            queries, keys = self.norm(queries, "self_attn.q_norm"), self.norm(keys, "self_attn.k_norm")
        return [_rotated(queries, places), _rotated(keys, places), values]

    def _attend(self, queries: Tensor, keys: Tensor, values: Tensor, places: Places) -> Tensor:
        """The heads that share a key head stand one under the other, so that no key is copied."""
        layout, rows, length = self.layout, tf.shape(queries)[0], tf.shape(queries)[2]
        group = layout.heads // layout.key_heads
        stacked, apart = (rows, layout.key_heads, group * length, -1), (rows, layout.key_heads, group, length, -1)
        scores = tf.matmul(tf.reshape(queries * layout.head_size**-0.5, stacked), keys, transpose_b=True)
        shares = tf.nn.softmax(tf.reshape(tf.reshape(scores, apart) + places.bias, stacked))
        attended = tf.reshape(tf.matmul(shares, values), (rows, layout.heads, length, layout.head_size))
        return tf.reshape(tf.transpose(attended, (0, 2, 1, 3)), (-1, layout.heads * layout.head_size))

    def _mlp(self, x: Tensor) -> Tensor:
        if self.layout.is_gpt2:
            return self._linear(self._activated(self._linear(x, "mlp.c_fc")), "mlp.c_proj")
        gates = self._activated(self._linear(x, "mlp.gate_proj"))
        return self._linear(gates * self._linear(x, "mlp.up_proj"), "mlp.down_proj")

    def _linear(self, x: Tensor, name: str) -> Tensor:
        y = self._biased(tf.matmul(x, self.weights[f"{name}.weight"], transpose_b=not self.layout.is_gpt2), name)
        if f"{name}.lora_A.weight" not in self.weights:
            return y
        low = tf.matmul(x, self.weights[f"{name}.lora_A.weight"], transpose_b=True) * self.scale
        return _sum(y, tf.matmul(low, self.weights[f"{name}.lora_B.weight"], transpose_b=True))

    def _biased(self, x: Tensor, name: str) -> Tensor:
        return tf.nn.bias_add(x, self.weights[f"{name}.bias"]) if f"{name}.bias" in self.weights else x

    def _activated(self, x: Tensor) -> Tensor:
        name = self.layout.activation
        return tf.nn.gelu(x, approximate=True) if name == "tanh" else getattr(tf.nn, name)(x)


def _rotated(x: Tensor, places: Places) -> Tensor:
    return _sum(x * places.cosines, tf.concat(tf.split(x, 2, -1)[::-1], -1) * places.sines)


def _sum(first: Tensor, second: Tensor) -> Tensor:
    """`+` may broadcast, so its gradient would keep both terms in memory just for their shapes."""
    return tf.add_n([first, second])
