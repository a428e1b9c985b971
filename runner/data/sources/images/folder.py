"""A folder of images for each class."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from runner.config.schema import Count, Positive
from runner.data.sources.images.datasets import Augment
from runner.data.sources.images.files import ImageFiles, is_hidden, list_files, survey
from runner.data.spec import Data
from runner.errors import DataError, bad_setting, suggest
from runner.plugins.registry import register_data

_SPLIT_FOLDERS = {"train": "train", "training": "train", "test": "test", "testing": "test"} | dict.fromkeys(
    ("val", "valid", "validation"), "validation"
)
_DEFAULT_SIDE = 64
_LARGEST_KEPT_SIDE = 128

ByClass = dict[str, list[Path]]


@register_data("image_folder")
def image_folder(
    path: Path, size: Count | tuple[Count, Count] | None = None, pixel_max: Positive = 1.0, augment: Augment = ()
) -> Data:
    """A folder of images for each class, or train/, val/ and test/ above those. `size`: a side, or height and width."""
    if not path.is_dir():
        raise bad_setting(("data", "path"), f"there is no folder {path}.")
    notes: list[str] = []
    splits = {name: by_class(folder, notes) for name, folder in _split_folders(path, notes).items()}
    classes = sorted(splits["train"])
    files = [file for split in splits.values() for each in split.values() for file in each]
    found = survey(files)
    height, width = (size, size) if isinstance(size, int) else size or _fitting_size(found.sizes)
    shape = (height, width, 3 if found.in_colour else 1)
    notes.append(f"{len(files):,} images, as {height}×{width} in {'colour' if found.in_colour else 'grey'}.")
    examples: dict[str, Any] = {name: labelled(split, classes, shape) for name, split in splits.items()}
    return Data(
        **examples,
        task="classification",
        classes=classes,
        files=files,
        scale=pixel_max / 255,
        augment=augment,
        notes=notes,
    )


def by_class(folder: Path, notes: list[str]) -> ByClass:
    listed = {each.name: list_files(each) for each in _subfolders(folder)}
    images = {name: files for name, (files, _) in listed.items() if files}
    if not images:
        raise DataError(f"{folder} has no folder with images. Put each class's images into a folder named after it.")
    strays = sum(others for _, others in listed.values()) + sum(
        f.is_file() and not is_hidden(f) for f in folder.iterdir()
    )
    if strays:
        notes.append(f"{folder.name}: passed over {strays:,} stray file{'s' * (strays > 1)}.")
    return images


def labelled(images: ByClass, classes: Sequence[Any], shape: Sequence[int]) -> tuple[ImageFiles, Any]:
    names = list(map(str, classes))
    for name, files in images.items():
        if name not in names:
            raise DataError(f"{files[0]} is of the class {name!r}, which training doesn't have. {suggest(name, names)}")
    labels = np.repeat([names.index(name) for name in images], [len(files) for files in images.values()])
    return ImageFiles([file for files in images.values() for file in files], shape), labels


def _subfolders(folder: Path) -> list[Path]:
    return sorted(each for each in folder.iterdir() if each.is_dir() and not is_hidden(each))


def _split_folders(path: Path, notes: list[str]) -> dict[str, Path]:
    found = {_SPLIT_FOLDERS[f.name.lower()]: f for f in _subfolders(path) if f.name.lower() in _SPLIT_FOLDERS}
    if "train" not in found or not _subfolders(found["train"]):  # a class may be called "train" too
        return {"train": path}
    notes += [
        f"Passed over {f}, which is none of train, val and test." for f in _subfolders(path) if f not in found.values()
    ]
    return found


def _fitting_size(sizes: set[tuple[int, int]]) -> tuple[int, int]:
    """Small images of one size stay as they are."""
    side = max(max(size) for size in sizes)
    return next(iter(sizes)) if len(sizes) == 1 and side <= _LARGEST_KEPT_SIDE else (min(side, _DEFAULT_SIDE),) * 2
