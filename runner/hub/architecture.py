"""The layout of a language model, read from the config.json of Transformers."""

import itertools
import math
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from runner.aliases import Array, JsonObject

FAMILIES = ("llama", "qwen2", "qwen3", "gpt2")
HEAD = "lm_head"

Shapes = dict[str, tuple[int, ...]]

_ACTIVATIONS = {"silu": "silu", "relu": "relu", "gelu": "gelu", "gelu_new": "tanh", "gelu_pytorch_tanh": "tanh"}
# Any other value of these changes the arithmetic in a way that the decoder lacks.
_FIXED = {
    "quantization_config": None,
    "use_sliding_window": False,
    "partial_rotary_factor": 1,
    "add_cross_attention": False,
    "scale_attn_weights": True,
    "scale_attn_by_inverse_layer_idx": False,
}


@dataclass(frozen=True)
class Architecture:
    """What the decoder needs to know. Modules and weights have the names that Transformers gives them."""

    family: Literal["llama", "qwen2", "qwen3", "gpt2"]
    vocabulary: int
    width: int
    inner: int  # the width inside a block's MLP
    depth: int
    heads: int
    key_heads: int
    head_size: int
    context: int  # the most tokens that it takes
    epsilon: float
    activation: str  # "tanh" stands for that approximation of GELU
    is_tied: bool  # the embeddings are the output layer too
    biased: tuple[str, ...] = ()  # the linear modules that have a bias
    frequencies: tuple[float, ...] = ()  # of the rotary positions

    @classmethod
    def of(cls, config: JsonObject) -> Self:
        """Read a config. Raises `ValueError` for a model that the decoder would compute wrongly."""
        family = config.get("model_type")
        if family not in FAMILIES:
            raise ValueError(f"its model_type is {family!r}, and only these are supported: {', '.join(FAMILIES)}")
        for key, value in _FIXED.items():
            if config.get(key) not in (None, value):
                raise ValueError(f"its config.json sets {key}, which is not supported")
        return cls._of_gpt2(config) if family == "gpt2" else cls._of_llama(config)

    @classmethod
    def _of_gpt2(cls, config: JsonObject) -> Self:
        width, heads = config["n_embd"], config["n_head"]
        return cls(
            family="gpt2",
            vocabulary=config["vocab_size"],
            width=width,
            inner=config.get("n_inner") or 4 * width,
            depth=config["n_layer"],
            heads=heads,
            key_heads=heads,
            head_size=width // heads,
            context=config["n_positions"],
            epsilon=config.get("layer_norm_epsilon", 1e-5),
            activation=_activation(config.get("activation_function", "gelu_new")),
            is_tied=config.get("tie_word_embeddings", True),
            biased=("c_attn", "c_proj", "c_fc"),
        )

    @classmethod
    def _of_llama(cls, config: JsonObject) -> Self:
        family, width, heads = config["model_type"], config["hidden_size"], config["num_attention_heads"]
        head_size = config.get("head_dim") or (128 if family == "qwen3" else width // heads)
        biased = ("q_proj", "k_proj", "v_proj", "o_proj") * bool(config.get("attention_bias"))
        biased += ("gate_proj", "up_proj", "down_proj") * bool(config.get("mlp_bias"))
        return cls(
            family=family,
            vocabulary=config["vocab_size"],
            width=width,
            inner=config["intermediate_size"],
            depth=config["num_hidden_layers"],
            heads=heads,
            key_heads=config.get("num_key_value_heads") or heads,
            head_size=head_size,
            context=config["max_position_embeddings"],
            epsilon=config.get("rms_norm_eps", 1e-6),
            activation=_activation(config.get("hidden_act", "silu")),
            is_tied=config.get("tie_word_embeddings", False),
            biased=("q_proj", "k_proj", "v_proj") if family == "qwen2" else biased,
            frequencies=tuple(_frequencies(config, head_size).tolist()),
        )

    @property
    def is_gpt2(self) -> bool:
        """Whether it has learned positions, layer norms, a plain MLP, and kernels of the shape [inputs, outputs]."""
        return self.family == "gpt2"

    @property
    def embeddings(self) -> str:
        return "transformer.wte" if self.is_gpt2 else "model.embed_tokens"

    @property
    def final_norm(self) -> str:
        return "transformer.ln_f" if self.is_gpt2 else "model.norm"

    def blocks(self) -> list[str]:
        """Return the name of each block."""
        return [f"{'transformer.h' if self.is_gpt2 else 'model.layers'}.{index}" for index in range(self.depth)]

    def linear_modules(self) -> dict[str, tuple[int, int]]:
        """Return the inputs and outputs of each linear module of a block."""
        width, inner = self.width, self.inner
        queries, keys = self.heads * self.head_size, self.key_heads * self.head_size
        if self.is_gpt2:
            sizes = {"attn.c_attn": (width, 3 * width), "attn.c_proj": (width, width)}
            sizes |= {"mlp.c_fc": (width, inner), "mlp.c_proj": (inner, width)}
        else:
            sizes = {"self_attn.q_proj": (width, queries), "self_attn.k_proj": (width, keys)}
            sizes |= {"self_attn.v_proj": (width, keys), "self_attn.o_proj": (queries, width)}
            sizes |= {"mlp.gate_proj": (width, inner), "mlp.up_proj": (width, inner), "mlp.down_proj": (inner, width)}
        return sizes

    def shapes(self) -> Shapes:
        """Return the shape of every weight."""
        tables = [self.embeddings] if self.is_tied else [self.embeddings, HEAD]
        shapes: Shapes = {f"{name}.weight": (self.vocabulary, self.width) for name in tables}
        if self.is_gpt2:
            shapes["transformer.wpe.weight"] = (self.context, self.width)
        for block, (name, size) in itertools.product(self.blocks(), self.linear_modules().items()):
            shapes[f"{block}.{name}.weight"] = size if self.is_gpt2 else size[::-1]
            shapes |= {f"{block}.{name}.bias": size[1:]} if name.endswith(self.biased) else {}
        for name, width in self._norms().items():
            shapes |= {f"{name}.{part}": (width,) for part in ("weight", "bias")[: 1 + self.is_gpt2]}
        return shapes

    def _norms(self) -> dict[str, int]:
        names = ("ln_1", "ln_2") if self.is_gpt2 else ("input_layernorm", "post_attention_layernorm")
        widths = dict.fromkeys(names, self.width)
        if self.family == "qwen3":
            widths |= dict.fromkeys(("self_attn.q_norm", "self_attn.k_norm"), self.head_size)
        inside = {f"{block}.{name}": width for block in self.blocks() for name, width in widths.items()}
        return inside | {self.final_norm: self.width}


def _activation(name: str) -> str:
    if name not in _ACTIVATIONS:
        raise ValueError(f"its activation {name!r} is not supported")
    return _ACTIVATIONS[name]


def _frequencies(config: JsonObject, head_size: int) -> Array:
    """Return the angle by which each pair of a head's channels turns from one position to the next."""
    rope = config.get("rope_parameters") or config.get("rope_scaling") or {}
    kind, theta = rope.get("rope_type") or rope.get("type"), rope.get("rope_theta") or config.get("rope_theta", 1e4)
    plain: Array = float(theta) ** -(np.arange(0, head_size, 2) / head_size)
    if kind in (None, "default"):
        return plain
    if kind not in ("linear", "llama3"):
        raise ValueError(f"its rope_type {kind!r} is not supported")
    slowed: Array = plain / rope["factor"]
    if kind == "linear":
        return slowed
    # Llama 3 slows only the waves that turned less than a few times within its first context.
    turns, low = rope["original_max_position_embeddings"] * plain / (2 * math.pi), rope["low_freq_factor"]
    return np.asarray(slowed + np.clip((turns - low) / (rope["high_freq_factor"] - low), 0, 1) * (plain - slowed))
