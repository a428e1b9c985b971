"""A backbone for text, behind its own tokenizer."""

import json

import keras

from runner.aliases import JsonObject
from runner.errors import bad_setting
from runner.hub import BACKBONE
from runner.models.pretrained.backbone import TOKENS

_MARKS = 2  # the tokens that stand for a text's start and end
_USUAL_LENGTH = 512


def load(preset: str, max_tokens: int | None, prefers_own_tokenizer: bool) -> keras.Model:
    """Return a model from texts to a vector each, with the preset's weights."""
    from runner.hub.presets import require_kind
    from runner.internals.keras_hub import keras_hub, optional_json
    from runner.models.pretrained.tokens import OwnTokens, Tokens

    require_kind(preset, is_text=True)
    is_converted = "model_type" in optional_json(preset, "config.json")  # otherwise keras-hub's tokenizer is its own
    definition = _own_tokenizer(preset) if is_converted and prefers_own_tokenizer else None
    preprocessor = None if definition else _preprocessor(preset)
    takes_first = optional_json(preset, "1_Pooling/config.json").get("pooling_mode_cls_token")
    network = keras_hub.models.Backbone.from_preset(preset)
    if preprocessor is None:
        tokenizer = OwnTokens(_length(max_tokens, _USUAL_LENGTH, network), list(network.input), name=TOKENS)
        tokenizer.set_tokenizer(json.dumps(definition, ensure_ascii=False))
    else:
        preprocessor.sequence_length = _length(max_tokens, preprocessor.sequence_length, network)
        tokenizer = Tokens(preprocessor, list(network.input), name=TOKENS)

    texts = keras.Input((), dtype="string")
    tokens = tokenizer(texts)
    states = network(tokens)
    states = states["sequence_output"] if isinstance(states, dict) else states  # [rows, tokens, channels]
    if takes_first:
        return keras.Model(texts, states[:, 0], name=BACKBONE)
    is_token = keras.ops.cast(tokens["padding_mask"], states.dtype)[..., None]
    return keras.Model(texts, keras.ops.sum(states * is_token, 1) / keras.ops.sum(is_token, 1), name=BACKBONE)


def _own_tokenizer(preset: str) -> JsonObject:
    from runner.internals.keras_hub import optional_json
    from runner.models.pretrained.tokens import TOKENIZER_FILE

    if not (definition := optional_json(preset, TOKENIZER_FILE)):
        fix = "Transformers' save_pretrained writes one. Or set model.tokenizer=keras_hub, whose tokens may differ"
        raise bad_setting(("model", "preset"), f"{preset} has no {TOKENIZER_FILE}. {fix}.")
    return definition


def _preprocessor(preset: str) -> keras.Layer:
    from runner.internals.keras_hub import keras_hub, optional_json

    preprocessor = keras_hub.models.TextClassifierPreprocessor.from_preset(preset)
    settings = optional_json(preset, "tokenizer_config.json")
    if settings.get("do_lower_case") and settings.get("strip_accents") is not False:
        # As in the model's training. keras-hub's conversion would make an unknown word of "café".
        preprocessor.tokenizer.strip_accents = True
    return preprocessor


def _length(wanted: int | None, usual: int, network: keras.Model) -> int:
    most: int = getattr(network, "max_sequence_length", None) or wanted or usual
    if wanted and not _MARKS < wanted <= most:
        raise bad_setting(("model", "max_tokens"), f"this backbone takes {_MARKS + 1} to {most}, not {wanted}.")
    return wanted or min(usual, most)
