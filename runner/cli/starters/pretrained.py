"""What `runner init` writes for the model `pretrained`."""

import math
from pathlib import Path

from runner.aliases import JsonObject
from runner.config.yaml_io import dump_inline
from runner.data.prepare import PreparedData
from runner.data.recipe import calibrate_line, fill_in, folds_section
from runner.data.splits import ArraySplit
from runner.models.pretrained import FOR_IMAGES, FOR_TEXT
from runner.models.pretrained.pixels import Pixels

_STEPS = 600
_FOLDS, _FEW_CHARACTERS = 5, 1_000_000  # each fold passes all the text through the backbone
_COMMENTS = {
    "preset": "a hub's name or a folder",
    "frozen": "if true, only the new layers train, which is quick",
}


def training(data: PreparedData, given: JsonObject) -> str:
    """Return the YAML that follows `data`, with the settings that the user has given it."""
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
    return fill_in(Path(__file__).with_name("pretrained.yaml"), **values, **_fine_tuning(epochs, model["frozen"]))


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
