"""Image files as arrays, decoded only when their rows are asked for."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from runner.aliases import Array
from runner.data.raw import RowOrigin
from runner.data.sources.images.depth import Levels, deep_kind, deep_values, in_eight_bits, levels_for, value_range
from runner.data.splits.lazy_rows import LazyRows
from runner.errors import DataError, suggest

if TYPE_CHECKING:
    from PIL.Image import Image as PillowImage
    from PIL.ImageFile import ImageFile

SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".avif")
MAX_PIXELS = 200_000_000
_THREADS = min(8, os.cpu_count() or 1)  # Pillow decodes without the interpreter's lock
_EXIF_ORIENTATION = 0x0112
ByClass = dict[str, list[Path]]


@dataclass(frozen=True)
class Decoding:
    """How a run turns image files into bytes."""

    # Black and white in the training images, by kind of deep image. With None, whole numbers are divided by 257, and
    # floats are cut off at 255.
    levels: dict[str, Levels] | None = field(default_factory=dict)
    max_pixels: int = MAX_PIXELS


@dataclass(frozen=True)
class Survey:
    """What some image files hold."""

    sizes: set[tuple[int, int]]  # height and width
    in_colour: bool
    levels: dict[str, Levels]


def is_hidden(path: Path) -> bool:
    """Whether a file or a folder is one that an operating system has left."""
    return path.name.startswith(".") or path.name in ("__MACOSX", "@eaDir")


def list_files(folder: Path) -> tuple[list[Path], int]:
    """Return the images under a folder in a fixed order, and how many other files there are."""
    files: list[Path] = []
    for parent, folders, names in os.walk(folder, followlinks=True):
        folders[:] = sorted(name for name in folders if not is_hidden(Path(name)))
        files += [Path(parent, name) for name in sorted(names) if not is_hidden(Path(name))]
    images = [file for file in files if file.suffix.lower() in SUFFIXES]
    return images, len(files) - len(images)


def survey(files: Sequence[Path], max_pixels: int) -> Survey:
    """Decode every file, so that a broken one is named now and not in the middle of an epoch."""
    from PIL import Image

    def look(file: Path) -> tuple[tuple[int, int], bool, str | None, Levels]:
        with _opened(file, max_pixels) as image:
            size, kind = image.size, deep_kind(image)
            image.draft(None, (16, 16))  # a JPEG then decodes at a fraction of the cost
            extremes = value_range(deep_values(image)) if kind else (0.0, 255.0)
            image.load()
            is_turned = image.getexif().get(_EXIF_ORIENTATION) in (5, 6, 7, 8)
            return size if is_turned else size[::-1], image.mode[0] not in "1LIF", kind, extremes

    with warnings.catch_warnings(), ThreadPoolExecutor(_THREADS) as pool:
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # such an image is refused anyway
        found = {each for start in range(0, len(files), 1024) for each in pool.map(look, files[start : start + 1024])}
    kinds = sorted({kind for _, _, kind, _ in found if kind})
    levels = {kind: levels_for(extremes for _, _, its, extremes in found if its == kind) for kind in kinds}
    return Survey({size for size, *_ in found}, any(in_colour for _, in_colour, *_ in found), levels)


class ImageFiles(LazyRows):
    """Image files as an array: [files, height, width, channels]."""

    dtype = np.dtype(np.uint8)

    def __init__(self, files: Sequence[Path], shape: Sequence[int], decoding: Decoding) -> None:
        self.files, self.decoding = files, decoding
        self.shape = (len(files), *shape)

    def __len__(self) -> int:
        return len(self.files)

    def __getitem__(self, rows: Array) -> Array:
        pixels = np.empty((len(rows), *self.shape[1:]), self.dtype)

        def fill(position: int) -> None:
            pixels[position] = self._decode(rows[position])

        with ThreadPoolExecutor(_THREADS) as pool:
            list(pool.map(fill, range(len(rows))))
        return pixels

    def origin(self) -> RowOrigin:
        """Return the files' paths, for a report."""
        return RowOrigin("file", np.array(self.files))

    def _decode(self, row: int) -> Array:
        from PIL import Image

        _, height, width, channels = self.shape
        with _opened(self.files[row], self.decoding.max_pixels) as image:
            image.draft(None, (2 * max(height, width),) * 2)
            shown = _on_white(_upright_bytes(image, self.decoding.levels)).convert("RGB" if channels == 3 else "L")
            return np.asarray(shown.resize((width, height), Image.Resampling.BILINEAR)).reshape(self.shape[1:])


def _upright_bytes(image: ImageFile, levels: dict[str, Levels] | None) -> PillowImage:
    """Return the image upright, with eight bits a channel."""
    from PIL import Image, ImageOps

    if levels is not None and (kind := deep_kind(image)):
        return Image.fromarray(in_eight_bits(deep_values(image), levels.get(kind)))
    upright = ImageOps.exif_transpose(image)
    if upright.mode.startswith("I"):
        return Image.fromarray((np.asarray(upright).clip(0, 65535) // 257).astype(np.uint8))
    return upright


def _on_white(image: PillowImage) -> PillowImage:
    from PIL import Image

    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image


@contextmanager
def _opened(file: Path, max_pixels: int) -> Iterator[ImageFile]:
    """Open an image, and refuse one that is too large before it is decoded."""
    from PIL import Image, UnidentifiedImageError

    if Image.MAX_IMAGE_PIXELS:  # Pillow's own limit would come first
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, max_pixels)
    too_large = f"The image {file} has more than {max_pixels:,} pixels. Make it smaller, or raise data.max_pixels."
    try:
        with Image.open(file) as image:
            if image.width * image.height > max_pixels:
                raise DataError(too_large)
            yield image
    except Image.DecompressionBombError:
        raise DataError(too_large) from None
    except (OSError, ValueError, SyntaxError) as error:
        cause = "it is not in any known format" if isinstance(error, UnidentifiedImageError) else str(error).rstrip(".")
        raise DataError(f"The image {file} is broken: {cause}. Replace or remove it.") from error


def by_class(folder: Path, notes: list[str]) -> ByClass:
    """Return the images in each subfolder, and add a note on any other files."""
    listed = {each.name: list_files(each) for each in subfolders(folder)}
    images = {name: files for name, (files, _) in listed.items() if files}
    if not images:
        raise DataError(f"{folder} has no folder with images. Put each class's images into a folder named after it.")
    strays = sum(others for _, others in listed.values()) + sum(
        f.is_file() and not is_hidden(f) for f in folder.iterdir()
    )
    if strays:
        notes.append(f"{folder.name}: skipped {strays:,} stray file{'s' * (strays > 1)}.")
    return images


def labelled(
    images: ByClass, classes: Sequence[object], shape: Sequence[int], decoding: Decoding
) -> tuple[ImageFiles, Array]:
    """Return the images, and each one's index among the classes."""
    names = list(map(str, classes))
    for name, files in images.items():
        if name not in names:
            raise DataError(f"{files[0]} is of the class {name!r}, which training doesn't have. {suggest(name, names)}")
    labels = np.repeat([names.index(name) for name in images], [len(files) for files in images.values()])
    return ImageFiles([file for files in images.values() for file in files], shape, decoding), labels


def subfolders(folder: Path) -> list[Path]:
    """Return a folder's visible subfolders, in order."""
    return sorted(each for each in folder.iterdir() if each.is_dir() and not is_hidden(each))
