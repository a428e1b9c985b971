"""The door through which every stored record comes in. Behind it, only the current format exists.

A folder changes on disk only when something is written to it anyway, as on a resume.
"""

import re
import sys

from runner.aliases import JsonObject
from runner.config.stored import Following, following
from runner.config.values import flatten
from runner.errors import UsageError
from runner.rundir.migration import data
from runner.rundir.migration.settings import former_settings

FORMAT_VERSION = 3
_RATE_CHANGE = re.compile(r"learning rate (\d+\.?\d*(?:e[-+]\d+)?) → (\d+\.?\d*(?:e[-+]\d+)?)$")


def migrate(saved: JsonObject, shown: object) -> JsonObject:
    """Bring the content of a run.json, a sweep.json or a checkpoint's state up to date, in place, and return it.

    Raises:
        UsageError: A later release wrote it. `shown` names the folder.
    """
    version = saved.get("format_version", 1)  # the first checkpoints name none
    if version > FORMAT_VERSION:
        raise UsageError(
            f"{shown} has format_version {version}, and this version of runner reads up to {FORMAT_VERSION}. "
            "Upgrade runner to open it."
        )
    if version == FORMAT_VERSION:
        return saved
    if "document" in saved:
        saved["fixed"] = _lacking(saved["document"]["values"], version)
        saved["document"].setdefault("templates", [])  # in format 1, `${` was ordinary text
        data.upgrade_sweep(saved, version)
    else:
        for key, value in _lacking(saved["config"], version).items():
            section, name = key.split(".")
            saved["config"][section][name] = value
        if "data_spec" in saved:
            data.upgrade_run(saved, version)
            saved["following"] = _following(saved)
        for hook in (saved.get("hooks") or {}).values():
            if hook["kind"] == "TensorBoard":
                hook["state"].setdefault("step", sys.maxsize)
            if hook["kind"] == "KerasCallbacks" and saved["config"]["model"]["name"] != "script":
                hook["kind"] = "ConfiguredCallbacks"  # a state goes only to a hook of the same class
    saved["format_version"] = FORMAT_VERSION
    return saved


def upgrade_event(event: JsonObject) -> None:
    """Bring a line of metrics.jsonl up to date, in place. Format 1 has a change of the rate only as text."""
    if "new_rate" not in event and (match := _RATE_CHANGE.search(str(event.get("text")))):
        event |= {"old_rate": float(match[1]), "new_rate": float(match[2])}


def _lacking(config: JsonObject, version: int) -> JsonObject:
    written = flatten(config)
    return {key: value for key, value in former_settings(config, version).items() if key not in written}


def _following(record: JsonObject) -> Following:
    """A schedule kept its length when the run's changed, and such a run has to go on with that one."""
    has_changed = any(
        each["key"].endswith(("epochs", "steps")) or "schedule" in each["key"] for each in record["changes"]
    )
    return {} if has_changed or not record["requested"] else following(record["requested"])
