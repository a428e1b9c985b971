"""A folder of images for each class."""

from pathlib import Path
from typing import Any

from runner.aliases import JsonObject
from runner.config.schema import Count, Positive
from runner.config.yaml_io import dump_inline
from runner.data.prepare import PreparedData
from runner.data.recipe import InitRequest, Recipe
from runner.data.sources.images.datasets import Augment
from runner.data.sources.images.files import MAX_PIXELS, Decoding, by_class, labelled, subfolders, survey
from runner.data.sources.images.preprocessor import ImagePreprocessor
from runner.data.spec import Data, LoadContext, RowLabels
from runner.errors import bad_setting
from runner.extras import has_extra, install_command
from runner.plugins.registry import register_data, register_recipe

_SPLIT_FOLDERS = {"train": "train", "training": "train", "test": "test", "testing": "test"} | dict.fromkeys(
    ("val", "valid", "validation"), "validation"
)
_DEFAULT_SIDE = 64
_LARGEST_KEPT_SIDE = 128
_FEW_PHOTOS = 5_000  # two cores pass so many through the backbone in a few minutes
_LEAST_SIDE = {3: 32, 1: 64}  # by channels; smaller pictures are icons or digits


@register_data("image_folder")
def image_folder(
    path: Path,
    size: Count | tuple[Count, Count] | None = None,
    pixel_max: Positive = 1.0,
    augment: Augment = (),
    max_pixels: Count = MAX_PIXELS,
    context: LoadContext = LoadContext(),  # noqa: B008
) -> Data:
    """A folder of images for each class, or train/, val/ and test/ above those. `size`: a side, or height and width."""
    if not path.is_dir():
        raise bad_setting(("data", "path"), f"there is no folder {path}.")
    notes: list[str] = []
    splits = {name: by_class(folder, notes) for name, folder in _split_folders(path, notes).items()}
    classes = sorted(splits["train"])
    files = [file for split in splits.values() for each in split.values() for file in each]
    found = survey(files, max_pixels)
    stored = (context.stored or {}).get(ImagePreprocessor.name)
    decoding = Decoding(ImagePreprocessor.from_json(stored).decoding.levels if stored else found.levels, max_pixels)
    for kind, (black, white) in (decoding.levels or {}).items():
        notes.append(f"Images of {kind}: {black:g} is black, and {white:g} is white.")
    height, width = (size, size) if isinstance(size, int) else size or _fitting_size(found.sizes, context.image_side)
    shape = (height, width, 3 if found.in_colour else 1)
    notes.append(f"{len(files):,} images, as {height}×{width} in {'colour' if found.in_colour else 'grey'}.")
    examples: dict[str, Any] = {name: labelled(split, classes, shape, decoding) for name, split in splits.items()}
    return Data(
        **examples,
        task="classification",
        classes=classes,
        row_labels=RowLabels("files", [file.relative_to(path) for each in splits["train"].values() for file in each]),
        origins={name: x.origin() for name, (x, _) in examples.items() if context.keeps_raw},
        files=files,
        scale=pixel_max / 255,
        augment=augment,
        notes=notes,
        may_overlap=True,
        preprocessor=ImagePreprocessor(decoding),
    )


@register_recipe("image_folder")
class ImageFolderRecipe(Recipe):
    """A pretrained model for a small folder of photos, and otherwise a CNN."""

    rank = 4

    def claims(self, request: InitRequest) -> bool:
        return request.path.is_dir()

    def data_lines(self, data: PreparedData, given: JsonObject) -> list[str]:
        augment = "# augment: [{name: RandomFlip, mode: horizontal}, {name: RandomRotation, factor: 0.05}]"
        return [f"size: {dump_inline(list(data.spec.input_shape[:2]))}", *([] if "augment" in given else [augment])]

    def prefers_pretrained(self, data: PreparedData) -> bool:
        is_small = sum(rows or 0 for rows in data.rows.values()) <= _FEW_PHOTOS
        return _has_photos(data) and is_small and has_extra("pretrained")

    def advice(self, data: PreparedData) -> list[str]:
        if not _has_photos(data):
            return []
        first = "" if has_extra("pretrained") else f"{install_command('pretrained')}, and "
        return [f"A pretrained model is usually far better on photos. For one: {first}run init with model=pretrained"]


def _has_photos(data: PreparedData) -> bool:
    *size, channels = data.spec.input_shape
    return bool(min(size) >= _LEAST_SIDE[channels])


def _split_folders(path: Path, notes: list[str]) -> dict[str, Path]:
    found = {_SPLIT_FOLDERS[f.name.lower()]: f for f in subfolders(path) if f.name.lower() in _SPLIT_FOLDERS}
    if "train" not in found or not subfolders(found["train"]):  # a class may be called "train" too
        return {"train": path}
    notes += [f"Skipped {f}, which is not train, val or test." for f in subfolders(path) if f not in found.values()]
    return found


def _fitting_size(sizes: set[tuple[int, int]], preferred: int | None) -> tuple[int, int]:
    """Return the default height and width. Small images of one size stay as they are."""
    side = max(max(size) for size in sizes)
    is_kept = len(sizes) == 1 and side <= (preferred or _LARGEST_KEPT_SIDE)
    return next(iter(sizes)) if is_kept else (min(side, preferred or _DEFAULT_SIDE),) * 2
