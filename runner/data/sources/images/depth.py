"""Showing images of 16 bits, 32 bits or floats in eight bits."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from runner.aliases import Array

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile

Levels = tuple[float, float]  # the values that are shown as black and as white

_USUAL_WHITES = (1, 255, 1023, 4095, 16383, 65535)
_LEAST_SHARE = 1 / 15  # of the training images' range, below which an image is taken to have another bit depth
_DEEP_COLOUR = ("RGB;16B", "RGBA;16B")


def deep_kind(image: ImageFile) -> str | None:
    """Return the kind of an image that has more than eight bits a channel, before it is loaded."""
    if image.mode == "F":
        return "floats"
    if image.mode.startswith("I"):
        return "32 bits" if image.mode == "I" else "16 bits"
    return "16 bits" if image.format == "PNG" and image.tile and image.tile[0].args in _DEEP_COLOUR else None


def deep_values(image: ImageFile) -> Array:
    """Return a deep image's values, upright, of the shape [height, width] or [height, width, channels]."""
    from PIL import Image, ImageOps

    if image.mode not in ("RGB", "RGBA"):
        return np.asarray(ImageOps.exif_transpose(image))
    with Image.open(image.filename) as again:  # Pillow keeps the high byte alone; in the other order, the low one
        again.tile = [tile._replace(args=f"{image.mode};16L") for tile in again.tile]
        low = np.asarray(ImageOps.exif_transpose(again))
    high = np.asarray(ImageOps.exif_transpose(image), np.uint16)
    return np.asarray(high * 256 + low)


def value_range(values: Array) -> Levels:
    """Return the lowest and the highest finite value, transparency aside."""
    colours = values[..., :3] if values.ndim == 3 else values
    finite = colours[np.isfinite(colours)]
    return (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)


def levels_for(ranges: Iterable[Levels]) -> Levels:
    """Return black and white for images with these ranges: a usual scale if they fill half of one, else their own."""
    lows, highs = zip(*ranges, strict=True)
    low, high = min(lows), max(highs)
    # A single shade has no range of its own to be stretched.
    white = next((each for each in _USUAL_WHITES if high <= each and (each <= 2 * high or low == high)), high)
    if low >= 0 and (low == high or high - low >= white / 4):
        return 0.0, float(white or 1)
    return low, high if high > low else low + 1


def in_eight_bits(values: Array, levels: Levels | None) -> Array:
    """Return the values as bytes.

    `levels` are those of the training images, so that a darker image stays darker. One on quite another scale, which
    would come out black or white, gets levels of its own.
    """
    own = value_range(values)
    black, white = levels if levels and _suit(levels, own) else levels_for([own])
    shown = np.nan_to_num((values.astype(np.float64) - black) / (white - black)).clip(0, 1)
    if values.ndim == 3 and values.shape[-1] == 4:
        shown[..., 3] = values[..., 3] / 65535
    return np.asarray(np.round(shown * 255), np.uint8)


def _suit(levels: Levels, found: Levels) -> bool:
    black, white = levels
    return _LEAST_SHARE < (found[1] - black) / (white - black) <= 2
