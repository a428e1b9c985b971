"""Image files as arrays, decoded only when their rows are asked for."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from runner.errors import DataError

SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".avif")
_THREADS = min(8, os.cpu_count() or 1)  # Pillow decodes without the interpreter's lock


def is_hidden(path: Path) -> bool:
    return path.name.startswith(".") or path.name in ("__MACOSX", "@eaDir")


def list_files(folder: Path) -> tuple[list[Path], int]:
    """The images under a folder in a fixed order, and how many other files there are."""
    files: list[Path] = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = sorted(name for name in folders if not is_hidden(Path(name)))
        files += [Path(parent, name) for name in sorted(names) if not is_hidden(Path(name))]
    images = [file for file in files if file.suffix.lower() in SUFFIXES]
    return images, len(files) - len(images)


@dataclass(frozen=True)
class Survey:
    sizes: set[tuple[int, int]]  # height and width
    in_colour: bool


def survey(files: Sequence[Path]) -> Survey:
    """Decodes every file, so that a broken one is named now and not in the middle of an epoch."""

    def look(file: Path) -> tuple[tuple[int, int], bool]:
        with _opened(file) as image:
            size = image.size
            image.draft(None, (16, 16))  # a JPEG then decodes at a fraction of the cost
            image.load()
            is_turned = image.getexif().get(0x0112) in (5, 6, 7, 8)
            return size if is_turned else size[::-1], image.mode[0] not in "1LIF"

    with ThreadPoolExecutor(_THREADS) as pool:
        found = {each for start in range(0, len(files), 1024) for each in pool.map(look, files[start : start + 1024])}
    return Survey({size for size, _ in found}, any(in_colour for _, in_colour in found))


class ImageFiles:
    """As much of an array as a split needs."""

    dtype = np.dtype(np.uint8)

    def __init__(self, files: Sequence[Path], shape: Sequence[int]) -> None:
        self.files = files
        self.shape = (len(files), *shape)

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, rows: Any) -> Any:
        pixels = np.empty((len(rows), *self.shape[1:]), self.dtype)

        def fill(position: int) -> None:
            pixels[position] = self._decode(rows[position])

        with ThreadPoolExecutor(_THREADS) as pool:
            list(pool.map(fill, range(len(rows))))
        return pixels

    def _decode(self, row: int) -> Any:
        from PIL import Image, ImageOps

        _, height, width, channels = self.shape
        with _opened(self.files[row]) as image:
            image.draft(None, (2 * max(height, width),) * 2)
            upright = _flattened(ImageOps.exif_transpose(image)).convert("RGB" if channels == 3 else "L")
            return np.asarray(upright.resize((width, height), Image.Resampling.BILINEAR)).reshape(self.shape[1:])


def _flattened(image: Any) -> Any:
    """Eight bits a channel, and on white where it is transparent."""
    from PIL import Image

    if image.mode.startswith("I"):  # Pillow would clip 16 bits at 255 instead of scaling them
        return Image.fromarray((np.asarray(image).clip(0, 65535) // 257).astype(np.uint8))
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image


@contextmanager
def _opened(file: Path) -> Iterator[Any]:
    from PIL import Image, UnidentifiedImageError

    try:
        with Image.open(file) as image:
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        cause = "it is not in any known format" if isinstance(error, UnidentifiedImageError) else str(error).rstrip(".")
        raise DataError(f"The image {file} is broken: {cause}. Replace or remove it.") from error
