"""When `init` starts from a pretrained model, and with which settings."""

import math

from runner.aliases import JsonObject
from runner.cli.starters.held_out import calibrate_line, folds_section
from runner.cli.starters.templates import Template
from runner.config.yaml_io import dump_inline
from runner.data.prepare import PreparedData
from runner.data.splits import ArraySplit
from runner.extras import has_extra, install_command
from runner.models.pretrained import FOR_IMAGES, FOR_TEXT
from runner.models.pretrained.pixels import Pixels

_FEW_PHOTOS = 5_000  # two cores pass so many through the backbone in a few minutes
_LEAST_SIDE = {3: 32, 1: 64}  # by channels; smaller pictures are icons or digits
_STEPS = 600
_FOLDS, _FEW_CHARACTERS = 5, 1_000_000  # each fold passes all the text through the backbone
_COMMENTS = {
    "preset": "a hub's name or a folder",
    "frozen": "if true, only the new layers train, which is quick",
}


def suits(data: PreparedData) -> bool:
    """Return whether the data is a small folder of photos, and the extra is there to use a pretrained model."""
    is_small = sum(rows or 0 for rows in data.rows.values()) <= _FEW_PHOTOS
    return _has_photos(data) and is_small and has_extra("pretrained")


def advice(data: PreparedData) -> list[str]:
    """Return a line on pretrained models, for photos that are to be learned from scratch."""
    if not _has_photos(data):
        return []
    first = "" if has_extra("pretrained") else f"{install_command('pretrained')}, and "
    how = f"{first}run init with model=pretrained"
    return [f"A pretrained model is usually far better on photos. For one: {how}"]


def template(data: PreparedData, given: JsonObject) -> Template:
    """Return the config for the model `pretrained`, with the settings that the user has given it."""
    is_text = bool(data.spec.text_inputs)
    if not is_text:
        Pixels.of(data.spec, given.get("pixel_max"))  # refuses any other data
    model = {"name": "pretrained", "preset": FOR_TEXT if is_text else FOR_IMAGES, "frozen": True}
    model |= ({"units": [512]} if is_text else {}) | given
    lines = [f"  {key}: {dump_inline(value)}{_comment(key)}" for key, value in model.items()]
    rows = data.rows["train"] or 0
    batch_size = 32 if rows < 2_000 or not model["frozen"] else 128
    epochs = min(60, max(20, _STEPS // math.ceil(rows / batch_size))) if model["frozen"] else 5
    values = {"model": "\n".join(lines), "batch_size": batch_size, "epochs": epochs}
    has_folds = is_text and model["frozen"] and _characters(data) <= _FEW_CHARACTERS
    values["calibrate"] = calibrate_line(data) if is_text else ""
    values["folds"] = folds_section(data, _FOLDS if has_folds else 1)
    return Template("pretrained.yaml", values | _fine_tuning(epochs, model["frozen"]))


def _characters(data: PreparedData) -> float:
    """Return about how much text the training split has."""
    train = data.splits["train"]
    if not isinstance(train, ArraySplit):
        return math.inf
    step = max(1, len(train) // 1000)
    sample = train.take(slice(None, None, step))["x"]
    return step * sum(len(text) for name in data.spec.text_inputs for text in sample[name])


def _fine_tuning(epochs: int, is_frozen: object) -> dict[str, str]:
    """Return the lines for a backbone that trains: in force if it does, and otherwise as comments."""
    factors = 'rate_factors: {"backbone/*": 0.02}  # a backbone that trains needs a far lower rate'
    hook = f"unfreeze: {{at_epoch: {epochs * 3 // 4}, batch_norm: false}}"
    hooks = (
        f"\n# To fine-tune the backbone too, which is slow without a GPU, add rate_factors and:\n# hooks: {{{hook}}}\n"
    )
    return {"rate_factors": f"# {factors}", "hooks": hooks} if is_frozen else {"rate_factors": factors, "hooks": ""}


def _comment(key: str) -> str:
    return f"  # {_COMMENTS[key]}" if key in _COMMENTS else ""


def _has_photos(data: PreparedData) -> bool:
    if data.spec.preprocessor != "images":
        return False
    *size, channels = data.spec.input_shape
    return bool(min(size) >= _LEAST_SIDE[channels])
