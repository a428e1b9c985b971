"""A preset as one Keras model from raw examples to their features, which a run can build again without the preset.

The run keeps the model's Keras config and any tokenizer's files. Its checkpoints have the weights.
"""

import importlib
import json
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

import keras

from runner.aliases import Array
from runner.errors import RunnerError, first_lines
from runner.extras import require_extra
from runner.hub import BACKBONE
from runner.hub.allowed import require_plain_layers
from runner.models.building import dtype_policy, own_session
from runner.models.context import BuildContext

TOKENS = "tokens"  # the name of the layer that has a tokenizer
_CONFIG = "backbone.json"


def make_backbone(
    preset: str | Path, revision: str | None, load: Callable[[str], keras.Model], context: BuildContext
) -> keras.Model:
    """Return the backbone that a run has kept, with random weights, or else the one that `load` makes of the preset."""
    if context.files:
        return _build(context.files)
    files, weights = _read(preset, revision, load, context)
    context.files.update(files)
    # A new run builds from its own files too. So it has the names and seeds that each resume will have.
    backbone = _build(files)
    backbone.set_weights(weights)
    return backbone


def _read(
    preset: str | Path, revision: str | None, load: Callable[[str], keras.Model], context: BuildContext
) -> tuple[dict[str, bytes], list[Array]]:
    """Return a preset's files for the run, and its weights."""
    require_extra("pretrained", "The model `pretrained`")
    from runner.hub.presets import opened

    policy = keras.config.dtype_policy().name
    with (
        own_session(0, policy),
        dtype_policy(policy),
        opened(preset, revision, context.note, context.progress) as (name, downloads),
    ):
        model = load(name)
    if downloads.commit:
        context.resolved["revision"] = downloads.commit
    files = {_CONFIG: json.dumps(keras.saving.serialize_keras_object(model)).encode()}
    for tokenizer in _tokenizers(model):
        with tempfile.TemporaryDirectory() as folder:
            tokenizer.save_assets(folder)
            files |= {file.name: file.read_bytes() for file in Path(folder).iterdir()}
    return files, model.get_weights()


def _build(files: Mapping[str, bytes]) -> keras.Model:
    if b"keras_hub" in files.get(_CONFIG, b""):  # a convolutional network is made of Keras's own layers
        require_extra("pretrained", "The model `pretrained`")
        importlib.import_module("runner.models.pretrained.tokens")  # which registers all the classes
    try:
        config = json.loads(files[_CONFIG])
        require_plain_layers(config)
        with keras.name_scope(BACKBONE):
            model = keras.saving.deserialize_keras_object(config)
        for tokenizer in _tokenizers(model):
            with tempfile.TemporaryDirectory() as folder:
                for name, content in files.items():
                    Path(folder, name).write_bytes(content)
                tokenizer.load_assets(folder)
    except (KeyError, ValueError, TypeError, FileNotFoundError) as error:
        raise RunnerError(f"The backbone can't be built from the run's source/model: {first_lines(error)}") from error
    return model


def _tokenizers(model: keras.Model) -> list[keras.Layer]:
    """Return the layers that have a tokenizer's files."""
    layers = (layer for layer in model.layers if layer.name == TOKENS)
    return [layer.preprocessor.tokenizer if hasattr(layer, "preprocessor") else layer for layer in layers]
