"""The layers that turn texts into a backbone's inputs. A .keras file with one loads once this module is imported."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

import keras
import numpy as np
import tensorflow as tf
import tokenizers

import runner.internals.keras_hub  # noqa: F401  (registers the classes of the tokenizers and the backbones)
from runner.aliases import Array, JsonObject, Tensor

TOKENIZER_FILE = "tokenizer.json"
_PARTS = ("token_ids", "padding_mask", "segment_ids")  # as keras-hub's backbones call their inputs


@keras.saving.register_keras_serializable("runner")
class OwnTokens(keras.Layer):
    """Runs a model's own tokenizer.json, once it is given one, and pads a batch to its longest text.

    Args:
        max_tokens: A longer text is cut off.
        outputs: The names of the backbone's inputs.
    """

    runs_python = True  # so no format can hold it but a .keras file

    def __init__(self, max_tokens: int, outputs: Sequence[str], **settings: object) -> None:
        super().__init__(**settings)
        self.max_tokens, self.keys, self.supports_jit = max_tokens, tuple(outputs), False

    def set_tokenizer(self, definition: str) -> None:
        """Take the content of a tokenizer.json. Raises `ValueError` if it is none."""
        try:
            tokenizer = tokenizers.Tokenizer.from_str(definition)
            tokenizer.padding, tokenizer.truncation = None, tokenizers.Truncation(max_length=self.max_tokens)
            self._definition, self._tokenizer = definition, tokenizer.compile()
        except Exception as error:  # the library raises no class of its own
            raise ValueError(f"{TOKENIZER_FILE}: {error}") from error

    def save_assets(self, folder: str) -> None:
        Path(folder, TOKENIZER_FILE).write_text(self._definition, "utf-8")

    def load_assets(self, folder: str) -> None:
        self.set_tokenizer(Path(folder, TOKENIZER_FILE).read_text("utf-8"))

    def call(self, texts: Tensor) -> dict[str, Tensor]:
        encoded = tf.numpy_function(self._encode, [texts], tf.int32, stateful=False)
        parts = dict(zip(_PARTS, tf.unstack(tf.ensure_shape(encoded, (len(_PARTS), None, None))), strict=True))
        return {key: parts[key] for key in self.keys}

    def compute_output_spec(self, texts: Tensor) -> dict[str, Tensor]:
        return {key: keras.KerasTensor((texts.shape[0], None), "int32") for key in self.keys}

    def get_config(self) -> JsonObject:
        return {**super().get_config(), "max_tokens": self.max_tokens, "outputs": list(self.keys)}

    def _encode(self, texts: Array) -> Array:
        rows = [self._tokenizer.encode(text.decode(errors="replace")) for text in texts]
        encoded = np.zeros((len(_PARTS), len(rows), max((len(row.ids) for row in rows), default=0)), np.int32)
        for index, row in enumerate(rows):
            encoded[:, index, : len(row.ids)] = row.ids, row.attention_mask, row.type_ids
        return encoded


@keras.saving.register_keras_serializable("runner")
class Tokens(keras.Layer):
    """Applies a preprocessor of keras-hub, and cuts off the padding beyond a batch's longest text.

    That pads every text to hundreds of tokens, each of which would cost the backbone as much as a word.

    Args:
        preprocessor: From texts to a dict with `token_ids`, `padding_mask` and perhaps more.
        outputs: The keys of that dict which the backbone takes.
    """

    def __init__(self, preprocessor: keras.Layer, outputs: Sequence[str], **settings: object) -> None:
        super().__init__(**settings)
        self.preprocessor, self.keys = preprocessor, tuple(outputs)

    def build(self, input_shape: object) -> None:
        """Leave the preprocessor to its first call. Its vocabulary is loaded after the layers are made."""

    def call(self, texts: Tensor) -> dict[str, Tensor]:
        padded = {key: tf.cast(value, tf.int32) for key, value in self.preprocessor(texts).items()}
        longest = tf.reduce_max(tf.reduce_sum(padded["padding_mask"], axis=1))
        return {key: padded[key][:, :longest] for key in self.keys}

    def compute_output_spec(self, texts: Tensor) -> dict[str, Tensor]:
        return {key: keras.KerasTensor((texts.shape[0], None), "int32") for key in self.keys}

    def get_config(self) -> JsonObject:
        preprocessor = keras.saving.serialize_keras_object(self.preprocessor)
        return {**super().get_config(), "preprocessor": preprocessor, "outputs": list(self.keys)}

    @classmethod
    def from_config(cls, config: JsonObject) -> Self:
        return cls(**config | {"preprocessor": keras.saving.deserialize_keras_object(config["preprocessor"])})
