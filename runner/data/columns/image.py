"""Columns of paths to images."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import Self

import numpy as np
import polars as pl

from runner.aliases import Array, Tensor
from runner.data.columns.base import ColumnEncoder, Values
from runner.data.columns.image_features import SHAPE, Backbone, cache_folder, content_digest, pixels_of
from runner.data.columns.request import TableRequest
from runner.data.raw import Column
from runner.data.sources.images.files import SUFFIXES
from runner.errors import DataError, UsageError, bad_setting
from runner.extras import has_extra, install_command
from runner.plugins.registry import register_column
from runner.rundir.atomic import replacing
from runner.tables.cells.prose import MISSING_TEXT
from runner.tables.cells.text import sample, without_marks
from runner.tables.columns import Columns
from runner.tables.options import ReadOptions, quote
from runner.tables.raw_table import as_text
from runner.tables.settings import CellType, Rules

_MOST_COMPONENTS, _ROWS_PER_COMPONENT = 64, 16
_MOST_FITTED_ROWS = 20_000


@register_column("image")
@dataclass(frozen=True)
class ImageEncoder(ColumnEncoder):
    """Gives the main components of a frozen backbone's features and, if training had gaps, whether there is an image.

    Hundreds of features would drown the table's other columns.
    """

    title = "Images"
    cells = "text"
    needs_declaring = True
    input_shape = SHAPE

    backbone: Backbone = field(default_factory=Backbone)
    mean: list[float] = field(default_factory=list)  # [features]
    components: list[list[float]] = field(default_factory=list)  # [components, features]
    marks_missing: bool = False

    @classmethod
    def detect(cls, values: pl.Series, cells: CellType) -> bool:
        """A few names that keep repeating are categories."""
        if cells != "category":
            return False
        names = sample(values).cast(pl.String).drop_nulls().str.to_lowercase()
        return names.n_unique() > len(names) / 2 and sum(each.endswith(SUFFIXES) for each in names) > 0.9 * len(names)

    @classmethod
    def start(cls, name: str, columns: Columns) -> tuple[Self, pl.Series]:
        return cls(name), _paths(name, columns)

    def reason_to_leave_out(self, values: pl.Series, rules: Rules) -> str | None:
        if not any(map(_is_file, values.drop_nulls().head(100))):
            return "names of images that aren't there, relative to the table's folder"
        return None if has_extra("pretrained") else f"images, which need: {install_command('pretrained')}"

    def configured(self, values: pl.Series, columns: Columns, request: TableRequest) -> Self:
        if request.is_case_sensitive(columns.table, self.column):
            raise bad_setting(("data", "case_sensitive"), f"is for categories, and {quote(self.column)} holds images.")
        _require_files(values, columns)
        backbone = Backbone.find(request.image_preset, columns.options.report.note, columns.options.progress)
        encoder = replace(super().configured(values, columns, request), backbone=backbone)
        encoder.read(columns)
        return encoder

    def read(self, columns: Columns) -> pl.Series:
        """Return absolute paths. The features are computed now, while their progress can be shown."""
        paths = _paths(columns.table.find(self.column) or self.column, columns)
        _require_files(paths, columns)
        self.backbone.features(self.files(paths), columns.options.progress)
        return paths

    def files(self, values: pl.Series) -> list[Path]:
        return list(map(Path, values.drop_nulls().unique(maintain_order=True)))

    def fit(self, values: pl.Series) -> Self:
        features = self.to_array(values.gather_every(len(values) // _MOST_FITTED_ROWS + 1)).astype(float)
        known = features[~np.isnan(features[:, 0])]
        if not len(known):
            raise DataError(
                f"The column {quote(self.column)} has no image in the training rows. List it in data.ignore."
            )
        _, spreads, axes = np.linalg.svd(known - known.mean(0), full_matrices=False)
        count = int(np.clip(len(known) // _ROWS_PER_COMPONENT, 2, _MOST_COMPONENTS))
        unit = np.sqrt(np.mean(spreads[:count] ** 2) / len(known))  # so that they have a variance of 1 on average
        components = axes[:count] / (unit if unit > 1e-6 else 1)
        is_incomplete = len(known) < len(features)
        return replace(
            self, mean=_short(known.mean(0)), components=list(map(_short, components)), marks_missing=is_incomplete
        )

    def to_array(self, values: pl.Series) -> Array:
        """Return the features as [rows, features], with NaN where there is no image."""
        found, missing = self.backbone.features(self.files(values)), np.full(self.backbone.width, np.nan)
        rows = [found[Path(each)] if each else missing for each in values]
        return np.array(rows, np.float32).reshape(len(values), self.backbone.width)

    def encode(self, values: Values, ops: ModuleType) -> list[Values]:
        centred = ops.nan_to_num(values - np.array(self.mean, np.float32))
        components = np.array(self.components, np.float32).T
        # In double precision, so that a row's last bits hardly depend on how the product is divided among threads.
        block = (
            (centred @ components.astype(float)).astype(np.float32) if ops is np else ops.matmul(centred, components)
        )
        return [block, ops.isnan(values[:, :1])] if self.marks_missing else [block]

    def layout(self) -> object:
        return self.components, self.marks_missing

    def comparable(self, values: pl.Series) -> pl.Series:
        """The same image under two names is a copy."""
        digests = [content_digest(Path(each)) if each and _is_file(each) else each for each in values]
        return super().comparable(pl.Series(values.name, digests, pl.String))

    def as_column(self, values: pl.Series) -> Column:
        return Column("number", self.encode(self.to_array(values), np)[0])

    @property
    def input_dtype(self) -> str:
        return "uint8"

    def layers(self, x: Tensor, options: ReadOptions) -> Tensor:
        """Take the pixels, all of which are 0 where there is no image."""
        from keras import ops

        from runner.internals.layers import all_layers

        if not all(type(layer).__module__.startswith("keras.") for layer in all_layers(self.backbone.model)):
            raise UsageError(
                f"{self.backbone.preset} can't be exported with a table. A ResNet as data.image_preset can."
            )
        pixels = ops.cast(x, "float32")
        has_image = ops.sign(ops.max(pixels, axis=(1, 2, 3)))[:, None]
        return self.backbone.model(pixels) * (has_image / has_image)  # NaN as a constant wouldn't be valid JSON

    def examples(self) -> Sequence[str | None]:
        from PIL import Image

        files = [cache_folder() / f"example-{side}.png" for side in (3, 12)]
        for side, file in zip((3, 12), files, strict=True):
            with replacing(file) as partial:
                Image.fromarray(np.random.default_rng(0).integers(256, size=(side, side, 3), dtype=np.uint8)).save(
                    partial
                )
        return [str(files[0]), None, str(files[1])]

    def as_input(self, values: pl.Series, options: ReadOptions) -> Array:
        return np.stack([pixels_of([Path(each)])[0] if each else np.zeros(SHAPE, np.uint8) for each in values])


def _paths(name: str, columns: Columns) -> pl.Series:
    """Return the cells as absolute paths. They are relative to the file, or for a frame to the working folder."""
    cells = as_text(without_marks(columns.table.cells[name], columns.options.marks_of(name))).str.strip_chars()
    folder = columns.table.path.absolute().parent

    def resolved(cell: str | None) -> str | None:
        if not cell or cell.lower() in MISSING_TEXT:
            return None
        is_from_windows = "\\" in cell and not _is_file(str(folder / cell))
        return str(folder / (cell.replace("\\", "/") if is_from_windows else cell))

    return pl.Series(name, list(map(resolved, cells)), pl.String)


def _is_file(path: str) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (never raises)


def _require_files(paths: pl.Series, columns: Columns) -> None:
    if rows := [row for row, path in enumerate(paths) if path and not _is_file(path)]:
        cause = f"there is no file {paths[rows[0]]}, which {quote(paths.name)} names"
        more = f", nor {len(rows) - 1:,} more" if rows[1:] else ""
        fix = "A path is relative to the table's folder, and a row without an image has an empty cell"
        raise DataError(f"{columns.table.place(rows[0])}: {cause}{more}. {fix}.")


def _short(values: Array) -> list[float]:
    return [float(f"{each:.5g}") for each in values]
