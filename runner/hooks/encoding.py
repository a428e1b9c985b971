"""Turning what a hook logs into the bytes that a run stores."""

import io
import json
import math

import numpy as np

from runner.aliases import Array
from runner.rundir.media import Histogram

_CHANNELS = (1, 3, 4)
_BINS = 40


def encode_image(value: object) -> bytes:
    """Return a PNG of a picture, a batch of pictures, a Pillow image or a matplotlib figure."""
    from PIL import Image

    file = io.BytesIO()
    if hasattr(value, "savefig"):
        value.savefig(file, format="png")
    elif isinstance(value, Image.Image):
        value.convert("RGBA" if value.has_transparency_data else "RGB").save(file, "png")
    else:
        pixels = _grid(_as_bytes(_as_batch(_numbers(value, "log_image"))))
        Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels).save(file, "png")
    return file.getvalue()


def encode_text(value: object) -> bytes:
    """Return text as UTF-8. Anything else, but for bytes and a tensor of them, is shown as `str` shows it."""
    value = value.numpy() if hasattr(value, "numpy") else value
    text = value.decode(errors="replace") if isinstance(value, bytes) else str(value)
    return text.encode(errors="replace")


def encode_histogram(value: object) -> bytes:
    """Return a `Histogram` of all the numbers in an array, as JSON."""
    numbers = _numbers(value, "log_histogram").astype(np.float64).ravel()
    finite = numbers[np.isfinite(numbers)]
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 0.0)
    edges = np.linspace(low, high, _BINS + 1) if low < high else np.array([low, high])
    histogram = Histogram(
        edges=edges.tolist(),
        counts=np.histogram(finite, edges)[0].tolist(),
        mean=float(finite.mean()) if finite.size else 0.0,
        std=float(finite.std()) if finite.size else 0.0,
        non_finite=numbers.size - finite.size,
    )
    return json.dumps(histogram).encode()


def _numbers(value: object, method: str) -> Array:
    array = np.asarray(value.numpy() if hasattr(value, "numpy") else value)
    if array.dtype.name == "bfloat16":
        array = array.astype(np.float32)
    if array.dtype.kind not in "biuf" or not array.size:
        found = "an empty one" if not array.size else f"a {type(value).__name__} of {array.dtype}"
        raise ValueError(f"context.{method} takes an array of numbers, not {found}.")
    return array


def _as_batch(array: Array) -> Array:
    """Return the pictures as [count, height, width, channels]."""
    shape = array.shape
    if array.ndim == 2 or (array.ndim == 3 and shape[-1] not in _CHANNELS):
        array = array[..., None]
    if array.ndim not in (3, 4) or array.shape[-1] not in _CHANNELS:
        wanted = "[height, width], [height, width, 1, 3 or 4 channels], or a batch of either"
        raise ValueError(f"context.log_image takes {wanted}, not the shape {list(shape)}.")
    return array.reshape(-1, *array.shape[-3:])


def _as_bytes(pictures: Array) -> Array:
    """Whole numbers run to 255 and others to 1. Values outside that range stretch it, so that none is cut off."""
    top = 255 if pictures.dtype.kind in "iu" else 1
    values = pictures.astype(np.float64)
    finite = values[np.isfinite(values)]
    low, high = finite.min(initial=0), finite.max(initial=top)
    scaled: Array = np.nan_to_num((values - low) / (high - low), nan=0, posinf=1, neginf=0)
    return np.asarray(np.rint(255 * scaled), np.uint8)


def _grid(pictures: Array) -> Array:
    """Lay pictures out in a square, a pixel apart."""
    count, height, width, channels = pictures.shape
    columns = math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    padded = np.pad(pictures, ((0, rows * columns - count), (0, 1), (0, 1), (0, 0)), constant_values=255)
    tiles = padded.reshape(rows, columns, height + 1, width + 1, channels).swapaxes(1, 2)
    return tiles.reshape(rows * (height + 1), columns * (width + 1), channels)[:-1, :-1]
