"""The settings of a schedule that follow the run's length. They are stored as numbers, and reopened on a resume."""

import copy

from runner.aliases import JsonObject
from runner.config.values import optimizer_sections

Following = dict[str, float | None]  # by dotted key: None for a default, or a share of the run


def following(requested: JsonObject) -> Following:
    """Return them for a config as it was given."""
    found: Following = {}
    for key, section in optimizer_sections(requested).items():
        schedule = section["schedule"]
        if schedule.get("steps", 0) is None:
            found[f"{key}.schedule.steps"] = None
            if 0 < (schedule.get("warmup_steps", 0) or 0) < 1 or schedule.get("warmup_steps", 0) is None:
                found[f"{key}.schedule.warmup_steps"] = schedule["warmup_steps"]
    return found


def reopened(stored: JsonObject, settings: Following) -> JsonObject:
    """Return a stored config with those settings as they were given."""
    config = copy.deepcopy(stored)
    for key, section in optimizer_sections(config).items():
        schedule = section["schedule"]
        schedule |= {name: settings[full] for name in schedule if (full := f"{key}.schedule.{name}") in settings}
    return config
