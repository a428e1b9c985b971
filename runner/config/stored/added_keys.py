"""Reading a stored config that was written before some of today's settings existed."""

import copy
from collections.abc import Iterator

from runner.aliases import JsonObject
from runner.config.schema import Choice, Config, plain_settings
from runner.plugins.signatures import REQUIRED, Signature, read_signature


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
    for optimizer in config.optimizer_choices:
        path = tuple(map(str, optimizer.path))
        yield path, None, read_signature(type(optimizer.rate))
        choices[(*path, "schedule")] = optimizer.schedule
    for path, choice in choices.items():
        yield path, choice.component.name, choice.component.signature
