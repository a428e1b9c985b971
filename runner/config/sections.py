"""Turning a document into a checked `Config`, section by section."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from runner.config.checking import Checker
from runner.config.document import Document
from runner.config.paths import expand_home
from runner.config.schema import (
    CadenceSettings,
    Choice,
    Config,
    DataSettings,
    HookChoice,
    ModelSettings,
    RateSettings,
    TopSettings,
    TrainingSettings,
)
from runner.errors import KeyPath, SettingError, bad_setting, dotted, suggest
from runner.plugins.registry import DATA, HOOKS, MODELS, Component, Registry
from runner.plugins.signatures import Signature, read_signature

DEFAULT_EPOCHS = 20
SECTIONS = ("data", "model", "optimizer", "training", "hooks")
TOP_KEYS = ("extends", "plugins", "name", "seed", *SECTIONS, "sweep")

SCHEDULES = Registry("schedule")

Settings = TypeVar("Settings")


def check_structure(document: Document, note: Callable[[str], None]) -> TrainingSettings:
    """Check all that can be checked before plugins are loaded, since loading them loads TensorFlow."""
    checker = Checker(document, note)
    _check_top_keys(document)
    _optimizer(checker)
    for key, registry, common in (("data", DATA, DataSettings), ("model", MODELS, ModelSettings)):
        name = _name_in(_mapping(document.values, (key,)), (key,))
        if registry.is_settled(name) or not document.has("plugins"):
            _component_section(checker, key, registry, common)
    check_hooks(document, note, known_only=document.has("plugins"))
    return _training(checker)


def check_config(document: Document, plugins: list[str], default_name: str, note: Callable[[str], None]) -> Config:
    checker = Checker(document, note)
    if document.has("sweep"):
        note("The sweep section is read by `runner sweep` only. This is one run, of the rest of the config.")
    top = TopSettings(**checker.section(read_signature(TopSettings), _top_values(document), ()))
    source, data = _component_section(checker, "data", DATA, DataSettings)
    architecture, model = _component_section(checker, "model", MODELS, ModelSettings)
    optimizer, rate, schedule = _optimizer(checker)
    return Config(
        document=document,
        name=top.name or default_name,
        seed=top.seed,
        plugins=plugins,
        source=source,
        data=data,
        architecture=architecture,
        model=model,
        optimizer=optimizer,
        rate=rate,
        schedule=schedule,
        training=_training(checker),
        hooks=check_hooks(document, note),
    )


def check_model(document: Document) -> Choice:
    """The model alone: using a trained one needs neither the run's data source nor its hooks."""
    return _component_section(Checker(document, print), "model", MODELS, ModelSettings)[0]


def check_hooks(document: Document, note: Callable[[str], None], *, known_only: bool = False) -> dict[str, HookChoice]:
    hooks = {}
    for label, value in _mapping(document.values, ("hooks",)).items():
        path = ("hooks", label)
        switch = value.lower() if isinstance(value, str) else value
        if switch is False or switch in ("no", "off"):
            if label == "checkpoint":
                raise bad_setting(path, "checkpoints can't be turned off. Use `keep: 1` to keep fewer.")
            if not known_only and path not in document.replaced:
                HOOKS.get(label, path)  # a misspelling would leave the hook on
            continue
        given = {} if switch is True or switch in ("yes", "on") else _mapping(document.values["hooks"], path)
        name = _name_in({"name": label} | given, path)
        if HOOKS.is_settled(name) or not known_only:
            component = HOOKS.get(name, (*path, "name") if "name" in given else path)
            hooks[label] = _hook(Checker(document, note), component, given, path)
    savers = [label for label, hook in hooks.items() if hook.component.name == "checkpoint"]
    if len(savers) > 1:
        raise bad_setting(("hooks", savers[1]), f"there is one checkpoint hook, and hooks.{savers[0]} is it.")
    if not savers:
        hooks["checkpoint"] = _hook(Checker(document, note), HOOKS.get("checkpoint", ()), {}, ("hooks",))
    return hooks


def _hook(checker: Checker, component: Component, given: dict[str, Any], path: KeyPath) -> HookChoice:
    # A hook that declares `every_steps` itself keeps it.
    shared = read_signature(CadenceSettings).without(*component.signature.parameters)
    parameters, cadence = _split(checker, component, shared, given, path)
    if all(cadence.get(key) for key in ("every_steps", "every_epochs")):
        raise bad_setting(path, "give every_steps or every_epochs, not both.")
    return HookChoice(component, parameters, CadenceSettings(**cadence))


def _top_values(document: Document) -> dict[str, Any]:
    return {key: document.values[key] for key in ("name", "seed") if key in document.values}


def _check_top_keys(document: Document) -> None:
    if not document.values:
        raise SettingError((), "the config is empty. It needs a 'data' and a 'model', such as `data: digits`.")
    homes = {"training": TrainingSettings, "optimizer": RateSettings, "data": DataSettings}
    for key in document.values:
        if key in TOP_KEYS or key.startswith("x-"):  # x- keys hold anchors, as in Docker Compose
            continue
        home = next((name for name, settings in homes.items() if key in read_signature(settings).parameters), None)
        home = home or ("hooks" if HOOKS.find(key) else None)
        advice = f"Did you mean '{home}.{key}'?" if home else suggest(key, TOP_KEYS)
        raise SettingError((key,), f"the config has no setting {key!r}. {advice}")
    Checker(document, print).section(read_signature(TopSettings), _top_values(document), ())
    for key, example in (("data", "digits"), ("model", "mlp")):
        if not document.has(key):
            raise SettingError((key,), f"the config needs a {key!r} section, such as `{key}: {example}`.")


def _mapping(parent: dict[str, Any], path: KeyPath) -> dict[str, Any]:
    value = parent.get(str(path[-1]))
    if isinstance(value, dict | None):
        return dict(value or {})
    kind = "a list" if isinstance(value, list) else repr(value)
    advice = "Write `key: value` lines under it, with a space after each colon and no dashes."
    raise SettingError(path, f"{dotted(path)} should be a mapping, not {kind}. {advice}")


def _name_in(section: dict[str, Any], path: KeyPath) -> str:
    name = section.get("name")
    if not isinstance(name, str):
        raise SettingError((*path, "name"), f"{dotted(path)} needs a 'name', as text. `runner list` shows the choice.")
    return name


def _split(
    checker: Checker, component: Component, shared: Signature, given: dict[str, Any], path: KeyPath
) -> tuple[dict[str, Any], dict[str, Any]]:
    """A section holds both a component's own parameters and settings that all of its kind share."""
    given = {key: value for key, value in given.items() if key != "name"}
    own = component.signature
    checked = checker.section(shared | own, given, path, component.name)
    parameters = {key: value for key, value in checked.items() if key in own.parameters or key not in shared.parameters}
    for key, value in parameters.items():
        if isinstance(value, Path) and not value.is_absolute():  # a default, so relative to the file that declares it
            parameters[key] = (_home(component) / expand_home(value)).resolve()
    return parameters, {key: checked[key] for key in shared.parameters}


def _home(component: Component) -> Path:
    module = sys.modules.get(inspect.unwrap(component.target).__module__)
    file = getattr(module, "__file__", None)
    return Path(file).parent if file else Path.cwd()


def _component_section(
    checker: Checker, key: str, registry: Registry, common: Callable[..., Settings]
) -> tuple[Choice, Settings]:
    given = _mapping(checker.document.values, (key,))
    component = registry.get(_name_in(given, (key,)), (key, "name"))
    parameters, shared = _split(checker, component, read_signature(common), given, (key,))
    return Choice(component, parameters), common(**shared)


def _optimizer(checker: Checker) -> tuple[dict[str, Any], RateSettings, Choice]:
    given = {"name": "adam"} | _mapping(checker.document.values, ("optimizer",))
    _name_in(given, ("optimizer",))
    path = ("optimizer", "schedule")
    written = {"name": "constant"} | _mapping(given, path)
    component = SCHEDULES.get(_name_in(written, path), (*path, "name"))
    schedule = Choice(component, _split(checker, component, Signature(), written, path)[0])
    given.pop("schedule", None)
    signature = read_signature(RateSettings)
    ours = {key: given.pop(key) for key in signature.parameters if key in given}
    return given, RateSettings(**checker.section(signature, ours, ("optimizer",))), schedule


def _training(checker: Checker) -> TrainingSettings:
    given = _mapping(checker.document.values, ("training",))
    for key in given:
        if key in ("learning_rate", "lr", "seed"):
            home = "seed" if key == "seed" else "optimizer.learning_rate"
            raise SettingError(("training", key), f"training has no setting {key!r}. Did you mean {home!r}?")
    settings = TrainingSettings(**checker.section(read_signature(TrainingSettings), given, ("training",)))
    if settings.epochs is None and settings.steps is None:
        settings = replace(settings, epochs=DEFAULT_EPOCHS)
    if settings.init_skip and not settings.init_from:
        raise bad_setting(("training", "init_skip"), "has no effect without training.init_from.")
    return settings
