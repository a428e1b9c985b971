"""The `Recipe`: all that `runner init` knows about a kind of data."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal

from runner.aliases import JsonObject
from runner.config.yaml_io import dump_inline
from runner.data.pixels import Pixels
from runner.data.spec import UNNAMED
from runner.errors import UsageError
from runner.hub import FOR_IMAGES

if TYPE_CHECKING:
    from runner.data.prepare import PreparedData

Effort = Literal["quick", "normal", "best"]
_FEW_ROWS, _MANY_ROWS = 2_000, 20_000
_HEAD_STEPS = 600  # for the new layers on a frozen backbone
_COMMENTS = {
    "preset": "  # a hub's name or a folder",
    "frozen": "  # if true, only the new layers train, which is quick",
    "lora": "  # `none` trains all the weights",
}


@dataclass(frozen=True)
class InitRequest:
    """What `runner init` was given."""

    path: Path
    targets: Sequence[str] = ()
    overrides: Sequence[str] = ()  # as KEY=VALUE
    time: Sequence[str] = ()
    horizon: int | None = None
    effort: Effort | None = None


class Recipe:
    """Writes the config for a kind of data. Register a subclass with `register_recipe`, by its source's name."""

    rank: ClassVar[int] = 0  # the lowest is asked first whether it `claims` a path
    model: ClassVar[str] = "mlp"  # the one for which the data is first read
    pretrained_model: ClassVar[str] = "pretrained"  # the one that settings of `model` on the command line are for
    effort: Effort | None = None  # a recipe that honours --effort has a default here

    def claims(self, request: InitRequest) -> bool:
        """Whether the file or folder holds this kind of data."""
        return False

    def source_settings(self, request: InitRequest) -> JsonObject:
        """Return the settings with which the source reads it."""
        if request.targets or request.horizon:
            raise UsageError(
                f"{'--horizon' if request.horizon else '--target'} is for tables, and {request.path} is not one."
            )
        return {"path": request.path}

    def data_lines(self, data: PreparedData, given: JsonObject) -> list[str]:
        """Return further lines of the `data` section. One for a setting that was `given` replaces it."""
        return []

    def training(self, data: PreparedData) -> str:
        """Return the YAML that follows `data`. By default, a CNN for images and an MLP for anything else."""
        if holds_images(data):
            return fill_in(Path(__file__).with_name("images.yaml"))
        rows = data.rows["train"] or 0
        batch_size = 32 if rows < _FEW_ROWS else 64 if rows < _MANY_ROWS else 128
        return fill_in(Path(__file__).with_name("vectors.yaml"), batch_size=batch_size)

    def pretrained_training(self, data: PreparedData, given: JsonObject) -> str:
        """Return the YAML that follows `data` for the `pretrained_model`, with the settings that the user has given it.

        By default, for images.
        """
        Pixels.of(data.spec, given.get("pixel_max"))  # refuses any other data
        return for_backbone(data, {"preset": FOR_IMAGES, "frozen": True} | given)

    def prefers_pretrained(self, data: PreparedData) -> bool:
        """Whether the model `pretrained` should take the place of `training`, unless the user has chosen one."""
        return False

    def advice(self, data: PreparedData) -> list[str]:
        """Return lines about other models that the user may try."""
        return []


def fill_in(template: Path, **values: object) -> str:
    """Return a file of YAML with values in its `{fields}`."""
    return template.read_text(encoding="utf-8").format(**values)


def model_lines(model: JsonObject) -> str:
    """Return the content of a pretrained model's section."""
    return "\n".join(f"  {key}: {dump_inline(value)}{_COMMENTS.get(key, '')}" for key, value in model.items())


def for_backbone(data: PreparedData, model: JsonObject, last_lines: str = "") -> str:
    """Return the YAML for the model `pretrained` with these settings. How to fine-tune a frozen one is in comments."""
    rows, is_frozen = data.rows["train"] or 0, model["frozen"]
    batch_size = 32 if rows < _FEW_ROWS or not is_frozen else 128
    epochs = min(60, max(20, _HEAD_STEPS // math.ceil(rows / batch_size))) if is_frozen else 5
    factors = 'rate_factors: {"backbone/*": 0.02}  # a backbone that trains needs a far lower rate'
    hook = f"unfreeze: {{at_epoch: {epochs * 3 // 4}, batch_norm: false}}"
    hooks = (
        f"\n# To fine-tune the backbone too, which is slow without a GPU, add rate_factors and:\n# hooks: {{{hook}}}\n"
    )
    return fill_in(
        Path(__file__).with_name("pretrained.yaml"),
        model=model_lines({"name": "pretrained"} | model),
        rate_factors=f"# {factors}" if is_frozen else factors,
        batch_size=batch_size,
        epochs=epochs,
        last_lines=last_lines + (hooks if is_frozen else ""),
    )


def holds_images(data: PreparedData) -> bool:
    """Whether each example has a height, a width and channels."""
    return UNNAMED in data.spec.inputs and len(data.spec.input_shape) == 3


def calibrate_line(data: PreparedData) -> str:
    """Return the last line of `training` for a classifier."""
    applies = "validation" in data.splits and any(target.activation for target in data.spec.targets.values())
    return "  calibrate: true  # fit the probabilities to held-out rows\n" if applies else ""


def folds_section(data: PreparedData, folds: int) -> str:
    """Return `cross_validation`, unless there is one fold or the user has chosen the validation rows."""
    if folds < 2 or not data.suits_folds:
        return ""
    return f"\ncross_validation:  # predicts by the mean of a model for each fold; false trains one\n  folds: {folds}\n"
