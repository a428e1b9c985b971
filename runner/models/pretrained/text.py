"""A backbone for text, behind its own tokenizer."""

import keras

from runner.errors import bad_setting
from runner.models.pretrained.backbone import NAME, TOKENS

_MARKS = 2  # the tokens that stand for a text's start and end


def load(preset: str, max_tokens: int | None) -> keras.Model:
    """Return a model from texts to a vector each, with the preset's weights."""
    from runner.compat.keras_hub import keras_hub, optional_json
    from runner.models.pretrained.presets import require_kind
    from runner.models.pretrained.tokens import Tokens

    require_kind(preset, is_text=True)
    preprocessor = keras_hub.models.TextClassifierPreprocessor.from_preset(preset)
    settings = optional_json(preset, "tokenizer_config.json")
    if settings.get("do_lower_case") and settings.get("strip_accents") is not False:
        # As in the model's training. keras-hub's conversion would make an unknown word of "café".
        preprocessor.tokenizer.strip_accents = True
    takes_first = optional_json(preset, "1_Pooling/config.json").get("pooling_mode_cls_token")
    network = keras_hub.models.Backbone.from_preset(preset)
    preprocessor.sequence_length = _length(max_tokens, preprocessor.sequence_length, network)

    texts = keras.Input((), dtype="string")
    tokens = Tokens(preprocessor, list(network.input), name=TOKENS)(texts)
    states = network(tokens)
    states = states["sequence_output"] if isinstance(states, dict) else states  # [rows, tokens, channels]
    if takes_first:
        return keras.Model(texts, states[:, 0], name=NAME)
    is_token = keras.ops.cast(tokens["padding_mask"], states.dtype)[..., None]
    return keras.Model(texts, keras.ops.sum(states * is_token, 1) / keras.ops.sum(is_token, 1), name=NAME)


def _length(wanted: int | None, usual: int, network: keras.Model) -> int:
    most: int = getattr(network, "max_sequence_length", None) or wanted or usual
    if wanted and not _MARKS < wanted <= most:
        raise bad_setting(("model", "max_tokens"), f"this backbone takes {_MARKS + 1} to {most}, not {wanted}.")
    return wanted or min(usual, most)
