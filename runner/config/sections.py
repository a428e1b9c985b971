"""Turning a document into a checked `Config`, section by section."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Annotated, TypeVar

from runner.aliases import JsonObject, Note
from runner.config.checking import Checker
from runner.config.document import Document
from runner.config.paths import expand_home
from runner.config.schema import (
    NO_MONITOR,
    CadenceSettings,
    Choice,
    Config,
    DataSettings,
    HookChoice,
    ModelSettings,
    Named,
    OptimizerChoice,
    RateSettings,
    TopSettings,
    TrainingSettings,
    one_or_many,
)
from runner.errors import KeyPath, SettingError, bad_setting, dotted, suggest
from runner.plugins.registry import DATA, HOOKS, MODELS, SCHEDULES, Component, Registry
from runner.plugins.signatures import Signature, read_signature

DEFAULT_EPOCHS = 20
SECTIONS = ("data", "model", "optimizer", "optimizers", "training", "hooks", "callbacks")
TOP_KEYS = ("extends", "plugins", "name", "seed", *SECTIONS, "sweep")

Settings = TypeVar("Settings")


def check_structure(document: Document, note: Note) -> TrainingSettings:
    """Check all that can be checked before plugins are loaded, since loading them loads TensorFlow."""
    checker = Checker(document, note)
    _check_top_keys(document)
    for path in _optimizer_paths(document):
        if SCHEDULES.is_settled(_schedule_name(document, path)) or not document.has("plugins"):
            _optimizer(checker, path)
    for key, registry, common in (("data", DATA, DataSettings), ("model", MODELS, ModelSettings)):
        name = _name_in(_mapping(document.values, (key,)), (key,))
        if registry.is_settled(name) or not document.has("plugins"):
            _component_section(checker, key, registry, common)
    check_hooks(document, note, known_only=document.has("plugins"))
    _callbacks(checker)
    return _training(checker)


def check_config(document: Document, plugins: list[str], default_name: str, note: Note) -> Config:
    """Check the whole config, once its plugins are loaded.

    Args:
        document: The composed config.
        plugins: The `plugins` list to store with the run.
        default_name: The run's name if the config gives none.
        note: Tells the user of settings that are dropped or unused.
    """
    checker = Checker(document, note)
    if document.has("sweep"):
        note("The sweep section is read by `runner sweep` only. This is one run, of the rest of the config.")
    top = TopSettings(**checker.section(read_signature(TopSettings), _top_values(document), ()))
    source, data = _component_section(checker, "data", DATA, DataSettings)
    architecture, model = _component_section(checker, "model", MODELS, ModelSettings)
    optimizers = [_optimizer(checker, path) for path in _optimizer_paths(document)]
    return Config(
        document=document,
        name=top.name or default_name,
        seed=top.seed,
        plugins=plugins,
        source=source,
        data=data,
        architecture=architecture,
        model=model,
        optimizer=optimizers[0].settings,
        rate=optimizers[0].rate,
        schedule=optimizers[0].schedule,
        optimizers={str(each.path[1]): each for each in optimizers if len(each.path) > 1},
        training=_training(checker),
        hooks=check_hooks(document, note),
        callbacks=_callbacks(checker),
    )


def check_model(document: Document) -> Choice:
    """Check the `model` section alone. Using a trained model needs neither the run's data source nor its hooks."""
    return _component_section(Checker(document, print), "model", MODELS, ModelSettings)[0]


def check_hooks(document: Document, note: Note, *, known_only: bool = False) -> dict[str, HookChoice]:
    """Return the hooks that are on, by label, always with a checkpoint hook.

    With `known_only`, a hook that a plugin may still define is left out, for use before plugins are loaded.
    """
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
        is_known = HOOKS.is_settled(name) if document.has("plugins") else HOOKS.find(name)
        if is_known or not known_only:
            component = HOOKS.get(name, (*path, "name") if "name" in given else path)
            hooks[label] = _hook(Checker(document, note), component, given, path)
    checkpoint_labels = [label for label, hook in hooks.items() if hook.component.name == "checkpoint"]
    if len(checkpoint_labels) > 1:
        first, second = checkpoint_labels[:2]
        raise bad_setting(("hooks", second), f"there is one checkpoint hook, and hooks.{first} is it.")
    if not checkpoint_labels:
        hooks["checkpoint"] = _hook(Checker(document, note), HOOKS.get("checkpoint", ()), {}, ("hooks",))
    return hooks


def _hook(checker: Checker, component: Component, given: JsonObject, path: KeyPath) -> HookChoice:
    # A hook that declares `every_steps` itself keeps it.
    shared = read_signature(CadenceSettings).without(*component.signature.parameters)
    parameters, cadence = _check_parameters(checker, component, shared, given, path)
    if all(cadence.get(key) for key in ("every_steps", "every_epochs")):
        raise bad_setting(path, "give every_steps or every_epochs, not both.")
    return HookChoice(component, parameters, CadenceSettings(**cadence))


def _top_values(document: Document) -> JsonObject:
    return {key: document.values[key] for key in ("name", "seed") if key in document.values}


def _check_top_keys(document: Document) -> None:
    if not document.values:
        raise SettingError((), "the config is empty. It needs a 'data' and a 'model', such as `data: digits`.")
    for key in document.values:
        if key in TOP_KEYS or key.startswith("x-"):  # x- keys hold anchors and values to refer to, as in Docker Compose
            continue
        section = _section_with(key)
        advice = f"Did you mean '{section}.{key}'?" if section else suggest(key, TOP_KEYS)
        raise SettingError((key,), f"the config has no setting {key!r}. {advice}")
    Checker(document, print).section(read_signature(TopSettings), _top_values(document), ())
    for key, example in (("data", "digits"), ("model", "mlp")):
        if not document.has(key):
            raise SettingError((key,), f"the config needs a {key!r} section, such as `{key}: {example}`.")


def _section_with(key: str) -> str | None:
    """Return the section in which a misplaced top-level key would be valid, or None."""
    for section, settings in (("training", TrainingSettings), ("optimizer", RateSettings), ("data", DataSettings)):
        if key in read_signature(settings).parameters:
            return section
    return "hooks" if HOOKS.find(key) else None


def _mapping(parent: JsonObject, path: KeyPath) -> JsonObject:
    value = parent.get(str(path[-1]))
    if isinstance(value, dict | None):
        return dict(value or {})
    kind = "a list" if isinstance(value, list) else repr(value)
    advice = "Write `key: value` lines under it, with a space after each colon and no dashes."
    raise SettingError(path, f"{dotted(path)} should be a mapping, not {kind}. {advice}")


def _name_in(section: JsonObject, path: KeyPath) -> str:
    name = section.get("name")
    if not isinstance(name, str):
        raise SettingError((*path, "name"), f"{dotted(path)} needs a 'name', as text. `runner list` shows the names.")
    return name


def _check_parameters(
    checker: Checker, component: Component, shared: Signature, given: JsonObject, path: KeyPath
) -> tuple[JsonObject, JsonObject]:
    """Check a component's section, and return its own parameters and the settings that all of its kind share."""
    given = {key: value for key, value in given.items() if key != "name"}
    own = component.signature
    checked = checker.section(shared | own, given, path, component.name)
    parameters = {key: value for key, value in checked.items() if key in own.parameters or key not in shared.parameters}
    for key, value in parameters.items():
        if isinstance(value, Path) and not value.is_absolute():  # a default: relative to the file that declares it
            parameters[key] = (_folder_of(component) / expand_home(value)).resolve()
    return parameters, {key: checked[key] for key in shared.parameters}


def _folder_of(component: Component) -> Path:
    module = sys.modules.get(inspect.unwrap(component.target).__module__)
    file = getattr(module, "__file__", None)
    return Path(file).parent if file else Path.cwd()


def _component_section(
    checker: Checker, key: str, registry: Registry, common: Callable[..., Settings]
) -> tuple[Choice, Settings]:
    given = _mapping(checker.document.values, (key,))
    component = registry.get(_name_in(given, (key,)), (key, "name"))
    parameters, shared = _check_parameters(checker, component, read_signature(common), given, (key,))
    return Choice(component, parameters), common(**shared)


def _optimizer_paths(document: Document) -> list[KeyPath]:
    """Return the place of the one optimizer, or of each named one."""
    names = list(_mapping(document.values, ("optimizers",)))
    if names and document.has("optimizer"):
        fix = f"Give each setting under its optimizer, such as optimizers.{names[0]}.learning_rate"
        raise bad_setting(("optimizer",), f"`optimizers` stands in its place. {fix}, or write `optimizer: null`.")
    for name in names:
        if name in ("name", "schedule", *read_signature(RateSettings).parameters) or "." in name:
            example = "`optimizers: {generator: {name: adam}, critic: {name: sgd}}`"
            raise bad_setting(("optimizers", name), f"can't be the name of an optimizer. Write, say, {example}.")
    return [("optimizers", name) for name in names] or [("optimizer",)]


def _section_at(document: Document, path: KeyPath, default_name: str) -> JsonObject:
    parent = document.get(path[:-1])
    return {"name": default_name} | _mapping(parent if isinstance(parent, dict) else {}, path)


def _schedule_name(document: Document, optimizer: KeyPath) -> str:
    path = (*optimizer, "schedule")
    return _name_in(_section_at(document, path, "constant"), path)


def _optimizer(checker: Checker, path: KeyPath) -> OptimizerChoice:
    document, schedule_path = checker.document, (*path, "schedule")
    given = _section_at(document, path, "adam")
    _name_in(given, path)
    component = SCHEDULES.get(_schedule_name(document, path), (*schedule_path, "name"))
    written = _section_at(document, schedule_path, "constant")
    schedule = Choice(component, _check_parameters(checker, component, Signature(), written, schedule_path)[0])
    given.pop("schedule", None)
    signature = read_signature(RateSettings)
    rate_settings = {key: given.pop(key) for key in signature.parameters if key in given}
    choice = OptimizerChoice(path, given, RateSettings(**checker.section(signature, rate_settings, path)), schedule)
    return _without_rate(checker, choice) if choice.schedule_gives_rate and choice.rate.learning_rate else choice


def _without_rate(checker: Checker, choice: OptimizerChoice) -> OptimizerChoice:
    """Drop a `learning_rate` that a later file or an override has replaced with a schedule, and refuse any other."""
    path, place = (*choice.path, "learning_rate"), checker.document.place
    cause = f"the schedule {choice.schedule.component.name} gives the rate itself"
    if place(path).rank >= place((*choice.path, "schedule", "name")).rank:
        raise bad_setting(path, f"{cause}, so this would be ignored. Remove it, or change the schedule's settings.")
    checker.note(f"Dropped {dotted(path)}: {cause}.")
    return replace(choice, rate=replace(choice.rate, learning_rate=None))


def _callbacks(checker: Checker) -> list[Named]:
    """Return the entries under `callbacks`, each a name or a mapping with one."""
    given = checker.document.values.get("callbacks")
    entries: list[Named] = checker.value(Annotated[list[Named], one_or_many], given, ("callbacks",))
    return entries


def _training(checker: Checker) -> TrainingSettings:
    given = _mapping(checker.document.values, ("training",))
    for key in given:
        if key in ("learning_rate", "lr", "seed"):
            meant = "seed" if key == "seed" else "optimizer.learning_rate"
            raise SettingError(("training", key), f"training has no setting {key!r}. Did you mean {meant!r}?")
    settings = TrainingSettings(**checker.section(read_signature(TrainingSettings), given, ("training",)))
    if settings.epochs is None and settings.steps is None:
        settings = replace(settings, epochs=DEFAULT_EPOCHS)
    if settings.validate_every_steps and settings.validate_every_epochs:
        raise bad_setting(("training", "validate_every_epochs"), "give this or validate_every_steps, not both.")
    if settings.monitor == NO_MONITOR and settings.mode == "max":  # a stored config says min
        raise bad_setting(("training", "mode"), "has no effect with `monitor: none`.")
    if settings.init_skip and not settings.init_from:
        raise bad_setting(("training", "init_skip"), "has no effect without training.init_from.")
    return settings
