"""Turning a document into a checked `Config`, section by section."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Annotated

from runner.aliases import JsonObject, Note
from runner.config.blend import check_blend
from runner.config.checking import Checker, Settings
from runner.config.document import Document
from runner.config.schema import (
    Choice,
    Config,
    CrossValidation,
    DataSettings,
    HookChoice,
    ModelSettings,
    Named,
    RateSettings,
    TopSettings,
    TrainingSettings,
    one_or_many,
)
from runner.config.sections.components import (
    check_hooks,
    check_optimizer,
    check_parameters,
    mapping_at,
    name_in,
    optimizer_paths,
)
from runner.config.values import NO_MONITOR
from runner.errors import KeyPath, SettingError, bad_setting, suggest
from runner.plugins.registry import DATA, HOOKS, MODELS, Registry
from runner.plugins.signatures import read_signature
from runner.plugins.snapshot import Snapshot

DEFAULT_EPOCHS = 20
SECTIONS = ("data", "model", "optimizer", "optimizers", "training", "cross_validation", "hooks", "callbacks")
TOP_KEYS = ("extends", "plugins", "name", "seed", "tags", "mirror", *SECTIONS, "blend", "sweep")


def check_structure(document: Document, note: Note) -> TrainingSettings:
    """Check all that can be checked before plugins are loaded, since loading them loads TensorFlow."""
    checker = Checker(document, note)
    _check_top_keys(document)
    if not document.has("plugins"):  # which may define any component
        for path in optimizer_paths(document):
            check_optimizer(checker, path)
        check_built_ins(document, Snapshot(), note)
    _callbacks(checker)
    check_cross_validation(document)
    check_blend(document)
    return _training(checker)


def check_built_ins(document: Document, plugins: Snapshot, note: Note) -> dict[str, HookChoice]:
    """Check the components that `plugins` can't be defining, also before they are loaded. Returns those hooks."""

    def is_final(path: KeyPath, registry: Registry) -> bool:
        name = str(document.get((*path, "name")) or path[-1])
        return not plugins.entries or (registry.find(name) is not None and not plugins.may_define(name))

    for key, registry, common in (("data", DATA, DataSettings), ("model", MODELS, ModelSettings)):
        if is_final((key,), registry):
            _component_section(Checker(document, note), key, registry, common)
    hooks = {
        label: each
        for label, each in mapping_at(document.values, ("hooks",)).items()
        if is_final(("hooks", label), HOOKS)
    }
    return check_hooks(replace(document, values={"hooks": hooks}), note)


def check_config(document: Document, note: Note = lambda text: None, plugins: Sequence[str] = ()) -> Config:
    """Check the whole config, once the `plugins` are loaded. `note` tells of settings that are dropped or unused."""
    checker = Checker(document, note)
    top = check_top(document, note)
    source, data = _component_section(checker, "data", DATA, DataSettings)
    architecture, model = _component_section(checker, "model", MODELS, ModelSettings)
    return Config(
        document=document,
        name=top.name or document.name,
        seed=top.seed,
        tags=top.tags,
        plugins=list(plugins),
        source=source,
        data=data,
        architecture=architecture,
        model=model,
        optimizers=[check_optimizer(checker, path) for path in optimizer_paths(document)],
        training=_training(checker),
        hooks=check_hooks(document, note),
        callbacks=_callbacks(checker),
        cross_validation=check_cross_validation(document),
        blend=check_blend(document),
    )


def check_model(document: Document) -> Choice:
    """Check the `model` section alone. Using a trained model needs neither the run's data source nor its hooks."""
    return _component_section(Checker(document), "model", MODELS, ModelSettings)[0]


def check_cross_validation(document: Document) -> CrossValidation | None:
    """Check the `cross_validation` section, which may also be a number of folds, true or false."""
    path, given = ("cross_validation",), document.values.get("cross_validation")
    if given is None or given is False:
        return None
    given = {} if given is True else given if isinstance(given, dict) else {"folds": given}
    settings = Checker(document).settings(CrossValidation, given, path)
    if settings.fold and settings.fold > settings.folds:
        raise bad_setting((*path, "fold"), f"there are only {settings.folds} folds.")
    return settings


def check_top(document: Document, note: Note = lambda text: None) -> TopSettings:
    """Check the plain keys at the top of the config of one run."""
    if document.has("sweep"):
        note("The sweep section is read by `runner sweep` only. This is one run, of the rest of the config.")
    given: JsonObject = {key: document.values[key] for key in ("name", "seed", "tags") if key in document.values}
    return Checker(document, note).settings(TopSettings, given, ())


def _check_top_keys(document: Document) -> None:
    if not document.values:
        raise SettingError((), "the config is empty. It needs a 'data' and a 'model', such as `data: digits`.")
    for key in document.values:
        if key in TOP_KEYS or key.startswith("x-"):  # x- keys hold anchors and values to refer to, as in Docker Compose
            continue
        section = _section_with(key)
        advice = f"Did you mean '{section}.{key}'?" if section else suggest(key, TOP_KEYS)
        raise SettingError((key,), f"the config has no setting {key!r}. {advice}")
    check_top(document)
    for key, example in (("data", "digits"), ("model", "mlp")):
        if not document.has(key):
            raise SettingError((key,), f"the config needs a {key!r} section, such as `{key}: {example}`.")


def _section_with(key: str) -> str | None:
    """Return the section in which a misplaced top-level key would be valid, or None."""
    sections = {"training": TrainingSettings, "optimizer": RateSettings, "data": DataSettings}
    for section, settings in (sections | {"cross_validation": CrossValidation}).items():
        if key in read_signature(settings).parameters:
            return section
    return "hooks" if HOOKS.find(key) else None


def _component_section(
    checker: Checker, key: str, registry: Registry, common: Callable[..., Settings]
) -> tuple[Choice, Settings]:
    given = mapping_at(checker.document.values, (key,))
    component = registry.get(name_in(given, (key,)), (key, "name"))
    parameters, shared = check_parameters(checker, component, read_signature(common), given, (key,))
    return Choice(component, parameters), common(**shared)


def _callbacks(checker: Checker) -> list[Named]:
    """Return the entries under `callbacks`, each a name or a mapping with one."""
    given = checker.document.values.get("callbacks")
    entries: list[Named] = checker.value(Annotated[list[Named], one_or_many], given, ("callbacks",))
    return entries


def _training(checker: Checker) -> TrainingSettings:
    given = mapping_at(checker.document.values, ("training",))
    for key in given:
        if key in ("learning_rate", "lr", "seed"):
            meant = "seed" if key == "seed" else "optimizer.learning_rate"
            raise SettingError(("training", key), f"training has no setting {key!r}. Did you mean {meant!r}?")
    settings = checker.settings(TrainingSettings, given, ("training",))
    if settings.epochs is None and settings.steps is None:
        settings = replace(settings, epochs=DEFAULT_EPOCHS)
    if settings.validate_every_steps and settings.validate_every_epochs:
        raise bad_setting(("training", "validate_every_epochs"), "give this or validate_every_steps, not both.")
    if settings.monitor == NO_MONITOR and settings.mode == "max":  # a stored config says min
        raise bad_setting(("training", "mode"), "has no effect with `monitor: none`.")
    if settings.init_skip and not settings.init_from:
        raise bad_setting(("training", "init_skip"), "has no effect without training.init_from.")
    return settings
