"""The default of a setting that a reference names but the config leaves out."""

import enum
from collections.abc import Callable

from runner.config.schema import (
    CadenceSettings,
    DataSettings,
    ModelSettings,
    RateSettings,
    TopSettings,
    TrainingSettings,
)
from runner.config.sections import DEFAULT_EPOCHS, SECTIONS
from runner.errors import KeyPath
from runner.plugins.registry import DATA, HOOKS, MODELS, SCHEDULES, Registry
from runner.plugins.signatures import Signature, read_signature

_DEFAULT_NAMES: dict[KeyPath, str] = {("optimizer",): "adam", ("optimizer", "schedule"): "constant"}
_IMPLIED_SECTIONS = (*((name,) for name in SECTIONS), ("optimizer", "schedule"), ("hooks", "checkpoint"))


class NoDefault(enum.Enum):
    """Why a key has no default to give."""

    NOT_A_SETTING = enum.auto()
    UNKNOWN = enum.auto()  # it depends on the data, the machine, Keras, or a plugin that isn't loaded yet


def is_section(path: KeyPath) -> bool:
    """Whether the key holds settings that have defaults even when nothing is written under it."""
    return path in _IMPLIED_SECTIONS


def default_of(path: KeyPath, written: Callable[[KeyPath], object]) -> object:
    """Return the default of the setting at `path`, or a `NoDefault`.

    Args:
        path: A key that the config doesn't give.
        written: Gives the value of another key, or None if the config doesn't give that either.
    """
    section, key = path[:-1], str(path[-1])
    if is_section(path):
        return NoDefault.UNKNOWN
    if key == "name" and section in _DEFAULT_NAMES:
        return _DEFAULT_NAMES[section]
    if path == ("training", "epochs") and written(("training", "steps")) is None:
        return DEFAULT_EPOCHS
    signature = _settings_of(section, written)
    if key not in signature.parameters:
        return NoDefault.UNKNOWN if signature.open_ended else NoDefault.NOT_A_SETTING
    default = signature.parameters[key].default
    if isinstance(default, list | tuple):
        return list(default)
    return default if isinstance(default, str | int | float) and default != "auto" else NoDefault.UNKNOWN


def _settings_of(section: KeyPath, written: Callable[[KeyPath], object]) -> Signature:
    """Return the settings that a section takes. The signature is open-ended if they aren't all known yet."""

    def of_component(registry: Registry, default_name: object = None) -> Signature:
        name = str(written((*section, "name")) or default_name)
        component = registry.find(name)
        if component is None:
            return Signature(open_ended=True)
        return component.signature

    match section:
        case ():
            return read_signature(TopSettings)
        case ("training",):
            return read_signature(TrainingSettings)
        case ("data",):
            return read_signature(DataSettings) | of_component(DATA)
        case ("model",):
            return read_signature(ModelSettings) | of_component(MODELS)
        case ("optimizer",) | ("optimizers", _):
            return read_signature(RateSettings) | Signature(open_ended=True)
        case ("optimizer", "schedule") | ("optimizers", _, "schedule"):
            return of_component(SCHEDULES, _DEFAULT_NAMES["optimizer", "schedule"])
        case ("hooks", label):
            return read_signature(CadenceSettings) | of_component(HOOKS, label)
    return Signature()
