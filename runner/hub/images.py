"""A backbone for images, behind the resizing and scaling that it was trained with."""

from dataclasses import dataclass, replace

import keras
import numpy as np

from runner.aliases import JsonObject, Note, Tensor
from runner.errors import bad_setting
from runner.hub import BACKBONE, WHITE
from runner.internals.layers import all_layers


@dataclass(frozen=True)
class Conversion:
    """A preset's way from pixels of 0 to 255 to its backbone's inputs."""

    size: tuple[int, int] | None = None
    scale: float | list[float] = 1 / WHITE
    offset: float | list[float] = 0.0
    interpolation: str = "bilinear"
    crops: bool = True  # to the aspect ratio of `size`


def load(preset: str, given: tuple[int | None, ...], white: float, side: int | None, note: Note) -> keras.Model:
    """Return a model from images of the `given` shape to a vector each, with the preset's weights."""
    from runner.hub.presets import require_kind
    from runner.internals.keras_hub import keras_hub

    require_kind(preset, is_text=False)
    conversion = _conversion(preset)
    if conversion is None:
        note(f"{preset} doesn't say how it takes images, so it gets pixels from 0 to 1.")
        conversion = Conversion()
    conversion = replace(conversion, size=(side, side)) if side else conversion
    shape = {"image_shape": (*conversion.size, 3)} if conversion.size else {}
    network = _plain(keras_hub.models.Backbone.from_preset(preset, **shape), preset)

    images = x = keras.Input(given)
    *size, channels = network.inputs[0].shape[1:]
    if None not in size and tuple(size) != given[:2]:
        x = keras.layers.Resizing(*size, conversion.interpolation, conversion.crops)(x)
    if channels != given[-1]:  # grey
        x = keras.layers.Concatenate()([x] * channels)
    x = keras.layers.Rescaling((np.array(conversion.scale) * WHITE / white).tolist(), conversion.offset)(x)
    is_dict = isinstance(network.input, dict)
    return keras.Model(images, _pooled(network(dict.fromkeys(network.input, x) if is_dict else x)), name=BACKBONE)


def _conversion(preset: str) -> Conversion | None:
    from runner.internals.keras_hub import keras_hub, optional_json

    config = optional_json(preset, "config.json")
    if "model_type" in config:  # keras-hub converts such a model of Transformers, but mostly not its preprocessing
        settings = optional_json(preset, "preprocessor_config.json")
        return _from_transformers(settings) if settings else None
    if "pretrained_cfg" not in config and not optional_json(preset, "image_converter.json"):
        return None
    own = keras_hub.layers.ImageConverter.from_preset(preset)
    return Conversion(own.image_size, own.scale or 1.0, own.offset or 0.0, own.interpolation, own.crop_to_aspect_ratio)


def _from_transformers(settings: JsonObject) -> Conversion:
    crops = settings.get("do_center_crop", False)
    size = settings["crop_size" if crops else "size"]
    size = size.get("shortest_edge", size) if isinstance(size, dict) else size
    factor = settings.get("rescale_factor", 1 / WHITE) if settings.get("do_rescale", True) else 1.0
    mean, std = (settings["image_mean"], settings["image_std"]) if settings.get("do_normalize", True) else (0.0, 1.0)
    return Conversion(
        size=(size["height"], size["width"]) if isinstance(size, dict) else (size, size),
        scale=np.divide(factor, std).tolist(),
        offset=(-np.divide(mean, std)).tolist(),
        interpolation="bicubic" if settings.get("resample") == 3 else "bilinear",  # as Pillow numbers them
        crops=crops,
    )


def _plain(backbone: keras.Model, preset: str) -> keras.Model:
    """Return the backbone, without keras-hub's class if its layers are Keras's own. An export then needs only Keras."""
    if len(backbone.inputs) != 1 or len(backbone.outputs) != 1:
        raise bad_setting(("model", "preset"), f"{preset} doesn't go from an image alone to one set of features.")
    if all(type(layer).__module__.startswith("keras.") for layer in all_layers(backbone)[1:]):
        return keras.Model(backbone.inputs[0], backbone.outputs[0], name=backbone.name)
    return backbone


def _pooled(features: Tensor) -> Tensor:
    """Return the mean over all places. A transformer's first token, its summary of the image, is added to that."""
    if len(features.shape) == 4:  # [rows, height, width, channels]
        return keras.layers.GlobalAveragePooling2D()(features)
    if len(features.shape) == 3:  # [rows, tokens, channels]
        return keras.layers.Concatenate()([features[:, 0], keras.layers.GlobalAveragePooling1D()(features)])
    return features
