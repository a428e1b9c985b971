"""Configs as runs and sweeps keep them, to be read again later.

Their paths are absolute, but for data in the run's own folder, such as a frame's, so that the folder can be moved.
"""

import copy
from collections.abc import Iterator, Sequence
from os.path import expandvars
from pathlib import Path

from runner.aliases import JsonObject
from runner.config.compose import compose
from runner.config.document import KEPT_DATA, Document, Environment, Place
from runner.config.environment import Digests, conceal, require_unchanged, with_references
from runner.config.references.expansion import expand_references
from runner.config.references.lookup import templates_in
from runner.config.references.templates import Template
from runner.config.schema import Choice, Config, plain_settings
from runner.config.values import optimizer_sections, to_plain
from runner.plugins.signatures import REQUIRED, Signature, read_signature
from runner.secrets import hide

_KEY = ("data", "path")
Following = dict[str, float | None]  # by dotted key: None for a default, or a share of the run


def is_from_first_release(stored: JsonObject) -> bool:
    """Whether a stored config was written by the first release, and the run has not been resumed since."""
    return "shuffle" not in stored["training"]


def with_defaults(stored: JsonObject, config: Config) -> JsonObject:
    """Return a stored config with the default of each setting that it lacks and `config` has."""
    if not stored:  # lost with run.json
        return stored
    filled, given = copy.deepcopy(stored), config.to_mapping()
    filled |= {key: value for key, value in given.items() if key not in filled and not value}
    for path, name, signature in _sections(config):
        section = filled
        for key in path:
            section = section.get(key) or {}
        if name is None or section.get("name") == name:
            defaults = {key: each.default for key, each in signature.parameters.items() if each.default is not REQUIRED}
            section |= {key: value for key, value in plain_settings(defaults).items() if key not in section}
    return filled


def _sections(config: Config) -> Iterator[tuple[tuple[str, ...], str | None, Signature]]:
    """Yield each section's path with its settings, and the component that they belong to, if any."""
    shared = {"data": config.data, "model": config.model, "training": config.training}
    for key, settings in shared.items():
        unresolved = type(settings).__mro__[-2]
        yield (key,), None, read_signature(unresolved)
    choices: dict[tuple[str, ...], Choice] = {("hooks", label): hook for label, hook in config.hooks.items()}
    choices |= {("data",): config.source, ("model",): config.architecture}
    for optimizer in config.optimizers:
        path = tuple(map(str, optimizer.path))
        yield path, None, read_signature(type(optimizer.rate))
        choices[(*path, "schedule")] = optimizer.schedule
    for path, choice in choices.items():
        yield path, choice.component.name, choice.component.signature


def compose_stored(
    config: JsonObject, digests: Digests, overrides: Sequence[str], folder: Path, shown: Path
) -> Document:
    """Return the document of the config that the run in `folder` has stored. Messages call that folder `shown`."""
    label = str(shown / "config.yaml")
    document = compose(with_references(config, digests), overrides, label=label, stored=True, expand=False)
    require_unchanged(document, digests, "Set it back or, to go on with the new value, add '{key}={value}'.")
    expand_references(document)
    if document.keeps_data:
        document.places[_KEY] = Place(document.place(_KEY).label, folder)
    return document


def kept_files(document: Document) -> dict[str, bytes]:
    """Return what a new run of this config has to copy into its source/."""
    return {Path(KEPT_DATA).name: document.place(_KEY).resolve(KEPT_DATA).read_bytes()} if document.keeps_data else {}


def document_to_json(document: Document) -> JsonObject:
    """Return the values and their places as plain data, without any text from the environment."""
    document = copy.deepcopy(document)
    conceal(document, ())
    fixed = document.environment
    return {
        "values": to_plain(document.values),
        "places": [
            [path, hide(at.label), hide(str(at.folder)), at.rank, None if at.template is not None else at.text]
            for path, at in document.places.items()
        ],
        "renamed": sorted(document.renamed, key=str),
        "replaced": sorted(document.replaced, key=str),
        "templates": templates_in(document),
        "environment": fixed and {"variables": fixed.variables, "folder": hide(str(fixed.folder))},
    }


def document_from_json(stored: JsonObject) -> Document:
    """Rebuild a document from what `document_to_json` returned."""
    places = {
        tuple(path): Place(label, Path(expandvars(folder)), rank, text)
        for path, label, folder, rank, text in stored["places"]
    }
    renamed, replaced = (set(map(tuple, stored[name])) for name in ("renamed", "replaced"))
    document = Document(to_plain(stored["values"]), places, renamed, replaced)
    for path in stored["templates"]:
        document.put(tuple(path), Template(document.get(tuple(path))))
    if fixed := stored.get("environment"):
        document.environment = Environment(fixed["variables"], Path(expandvars(fixed["folder"])))
    return document


def following(requested: JsonObject) -> Following:
    """Return the settings of a config's schedules that follow the run's length. A run stores them as numbers."""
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
