"""The settings under which an earlier format's arithmetic goes on bit for bit."""

import re

from runner.aliases import JsonObject
from runner.config.values import flatten
from runner.rundir.migration.data import SETTINGS_BEFORE_FORMAT_3


def former_settings(config: JsonObject, version: int) -> JsonObject:
    """Return them as `section.key`, where the format had no such setting and today's default would differ.

    `config` is a run's, with every default filled in, or a sweep's, as the user wrote it.
    """
    settings: JsonObject = {}
    if version < 2:
        settings |= {"training.batch_norm_on_single_row": True, "training.calibrate": False, "training.threshold": None}
    if version < 3:
        settings |= SETTINGS_BEFORE_FORMAT_3
        settings |= _of_format_2({key: value for key, value in flatten(config).items() if value})
    return settings


def _of_format_2(given: JsonObject) -> JsonObject:
    """Return them for the flat settings that are switched on, among which a sweep has its parameters."""
    is_script = _component(given, "model") == "script"  # which these settings leave as it is
    has_class_weights = any("class_weights" in key for key in given) and not is_script
    optimizers = str([value for key, value in given.items() if "optimizer" in key]).lower()
    is_schedule_free = "schedulefree" in re.sub("[-_]", "", optimizers) and not is_script
    has_ema = any(key.endswith("use_ema") for key in given)
    settings: JsonObject = {
        "training.undo_class_weights": not has_class_weights,
        "training.use_averages": has_ema or not is_schedule_free,
        "training.keyed_random": False,
        "training.recurrent_masks": is_script,
    }
    if any(key.startswith("sweep.") for key in given):  # a run has written down its own
        settings["training.shuffle"] = True
    sweeps_model = any(re.match(r"sweep\.parameters\.model(\.name|$)", key) for key in given)
    if (_component(given, "model"), _component(given, "data")) == ("pretrained", "table") and not sweeps_model:
        settings["model.tokenizer"] = "keras_hub"
    if _component(given, "data") == "series":
        settings |= {"data.refit": False, "data.gaps": "missing"}
    if _component(given, "model") == "forecaster" and not sweeps_model:
        settings["model.blend"] = []
    return settings


def _component(given: JsonObject, section: str) -> str:
    return str(given.get(f"{section}.name", given.get(section))).lower()
