"""Bringing a resume's changes to every fold, also if the process is killed before it has reached them all.

The resume's entry in the folder's record holds the overrides, and how often each fold had been resumed by then. A fold
that hasn't been resumed since has yet to take them. One that begins later finds them in the folder's config.
"""

from runner.aliases import JsonObject
from runner.config import yaml_io
from runner.config.document import overridden_keys
from runner.config.values import flatten
from runner.rundir.folder import RunFolder
from runner.rundir.run_record import RunRecord
from runner.training.resume.changes import change, find_changes
from runner.training.resume.origin import Origin, Request


def enter(record: RunRecord, before: JsonObject, request: Request, origins: dict[int, Origin]) -> list[JsonObject]:
    """Complete the record's newest resume with what `request` changes in the config `before`, and return that."""
    step = record.resumes[-1]["step"]
    made = find_changes(before, record.stamped_config, request.overrides, step)
    made += [change(step, "plugins", None, "reloaded")] * request.reload_plugins
    record.changes = [*record.changes, *made]
    record.resumes[-1] |= {
        "overrides": [_anchored(override, record.config) for override in request.overrides],
        "reload_plugins": request.reload_plugins,
        "fold_resumes": {str(number): len(origin.record.resumes) for number, origin in origins.items()},
    }
    return made


def pending(record: RunRecord, number: int, fold: RunRecord) -> Request:
    """Return the changes that a fold has yet to take."""
    missed = [each for each in record.resumes if each["fold_resumes"].get(str(number)) == len(fold.resumes)]
    overrides = [override for each in missed for override in each["overrides"]]
    return Request(overrides, reload_plugins=any(each["reload_plugins"] for each in missed))


def pending_for(folder: RunFolder, record: RunRecord, number: int) -> Request:
    """Return `pending` for the fold as it now stands on disk."""
    fold = folder.fold(number)
    known = fold.read_backup()  # which also stands in for a damaged run.json
    return pending(record, number, known or fold.read_record()) if fold.holds_run() else Request()


def _anchored(override: str, config: JsonObject) -> str:
    """Give an override of the data's path its absolute value, since a later resume may start in another folder."""
    key = overridden_keys([override])[0]
    value = flatten(config).get(key)
    return f"{key}={yaml_io.dump(value)}" if key.startswith("data.") and isinstance(value, str) else override
