"""The preprocessor of pictures."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import cast

import numpy as np

from runner.aliases import Array
from runner.data.preprocessor import Arrays, NewData, Preprocessor, ReadRequest, ServingInputs
from runner.data.sources.arrays.preprocessor import given_arrays, holds_arrays, read_new_arrays
from runner.data.sources.images.files import SUFFIXES, Decoding, ImageFiles, by_class, labelled, list_files, survey
from runner.data.spec import DataSpec
from runner.errors import DataError, UsageError

Pictures = ImageFiles | Arrays  # files, or pixels from 0 to 255


@dataclass(frozen=True)
class ImagePreprocessor(Preprocessor[Pictures]):
    """Decodes image files at the model's size, a batch at a time. The spec's `scale` applies inside the step."""

    name = "images"
    takes_options = True

    decoding: Decoding = field(default_factory=Decoding)

    def transform(self, x: Pictures) -> Arrays:
        return cast(Array, x)

    def read(self, request: ReadRequest) -> NewData[Pictures]:
        path, shape = request.path, request.spec.input_shape
        decoding = self._decoding_for(request)
        if holds_arrays(path):
            return cast(NewData[Pictures], read_new_arrays(request))
        if not path.is_dir() and path.suffix.lower() not in SUFFIXES:
            raise DataError(f"This run takes .npy or .npz files, or images, which {path} is not.")
        if shape[-1] not in (1, 3) or None in shape:
            raise DataError("This run was not trained on image files, so it takes .npy or .npz files.")
        notes: list[str] = []
        if request.with_targets:
            images, labels = _labelled_images(path, request.spec.classes, shape, decoding, notes)
        else:
            images, labels = ImageFiles(list_files(path)[0] if path.is_dir() else [path], shape, decoding), None
        if not len(images):
            raise DataError(f"{path} holds no images.")
        survey(images.files, decoding.max_pixels)
        return NewData(images, labels, {"file": list(map(str, images.files))}, notes, origin=images.origin())

    def read_rows(self, rows: object, request: ReadRequest) -> NewData[Pictures]:
        return cast(NewData[Pictures], given_arrays(rows, request))

    def export(self, spec: DataSpec) -> None:
        return None

    def serving_inputs(self, spec: DataSpec) -> ServingInputs:
        """Take pictures of any size."""
        import tensorflow as tf

        *size, channels = spec.input_shape
        pixels = tf.TensorSpec((None, None, None, channels), tf.uint8, "x")
        return ServingInputs(pixels, lambda x: tf.image.resize(x, size, antialias=True))

    def _decoding_for(self, request: ReadRequest) -> Decoding:
        if request.keep:
            raise UsageError("--keep is for tables. Each image's file is always shown.")
        decoding = self.decoding
        for override in request.overrides:
            key, _, value = (part.strip() for part in override.partition("="))
            if key != "data.max_pixels" or not value.isdecimal():
                raise UsageError(f"{override}: the only setting for images is data.max_pixels, a whole number.")
            decoding = replace(decoding, max_pixels=int(value))
        return decoding


def _labelled_images(
    folder: Path, classes: Sequence[object], shape: Sequence[int], decoding: Decoding, notes: list[str]
) -> tuple[ImageFiles, Array | None]:
    if not folder.is_dir():
        raise DataError(f"{folder} has no label. Give a folder with a folder of images for each class.")
    images, indices = labelled(by_class(folder, notes), classes, shape, decoding)
    return images, np.array(classes)[indices]
