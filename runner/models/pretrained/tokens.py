"""The layer that turns texts into a backbone's inputs. A .keras file with one loads once this module is imported."""

from collections.abc import Sequence
from typing import Self

import keras
import tensorflow as tf

import runner.compat.keras_hub  # noqa: F401  (registers the classes of the tokenizers and the backbones)
from runner.aliases import JsonObject, Tensor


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
