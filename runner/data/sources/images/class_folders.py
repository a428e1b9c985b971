"""Listing a folder that has a folder of images for each class."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from runner.aliases import Array
from runner.data.sources.images.files import Decoding, ImageFiles, is_hidden, list_files
from runner.errors import DataError, suggest

ByClass = dict[str, list[Path]]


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
