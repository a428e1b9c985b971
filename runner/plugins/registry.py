"""The names under which components, such as models, data sources and hooks, are known."""

import inspect
import traceback
from collections import ChainMap
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, overload

from runner.errors import ConfigError, KeyPath, SettingError, dotted, suggest
from runner.plugins.names import name_key, snake_case
from runner.plugins.signatures import REQUIRED, Signature, read_signature

Target = TypeVar("Target", bound=Callable[..., object])

_SUPPLIED_TYPES = {"model": ("DataSpec", "BuildContext"), "data": ("Splitter", "LoadContext")}


@dataclass
class Component:
    """A registered function or class, such as a model or a hook."""

    kind: str
    name: str
    target: Callable[..., Any]
    file: str  # where it was registered
    line: int

    @property
    def built_in(self) -> bool:
        """Whether it is part of this package."""
        return self.target.__module__.startswith("runner.")

    @property
    def summary(self) -> str:
        """The first line of its docstring."""
        return inspect.cleandoc(self.target.__doc__ or "").partition("\n")[0]

    @cached_property
    def supplied(self) -> tuple[str, ...]:
        """The parameters that the runner passes itself, and a config therefore can't."""
        parameters = read_signature(self.target).parameters
        if self.kind in ("loss", "metric"):
            # Either a function of labels and outputs, or something that returns one.
            leading = [name for name, parameter in parameters.items() if parameter.default is REQUIRED][:2]
            are_settings = any(parameters[name].annotation in (int, float, str, bool, Path) for name in leading)
            is_factory = are_settings or len(leading) < 2 or inspect.isclass(self.target)
            return () if is_factory else tuple(leading)
        if self.kind == "schedule":  # either a function of the step, or something that returns one
            return tuple(name for name in list(parameters)[:1] if name in ("step", "global_step"))
        supplied_types = _SUPPLIED_TYPES.get(self.kind, ())
        return tuple(
            name
            for name, parameter in parameters.items()
            if getattr(parameter.annotation, "__name__", "") in supplied_types or (self.kind, name) == ("model", "spec")
        )

    @cached_property
    def signature(self) -> Signature:
        """The settings that a config can give it."""
        return read_signature(self.target).without(*self.supplied, "name")


class Registry:
    """The components of one kind, by name. A user's component wins over a built-in of the same name."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.built_ins: dict[str, Component] = {}  # by `name_key`
        self.users: dict[str, Component] = {}
        self.components = ChainMap(self.users, self.built_ins)  # the ones in force

    @overload
    def register(self, name: str | None = None) -> Callable[[Target], Target]: ...
    @overload
    def register(self, name: Target) -> Target: ...
    def register(self, name: str | Target | None = None) -> Target | Callable[[Target], Target]:
        """Make a function or a class available to configs. Use it as a decorator, with or without arguments.

        Args:
            name: What configs call it. By default, the function's or class's own name in snake case.
        """
        caller = traceback.extract_stack(limit=2)[0]  # `inspect.stack` searches all modules for each frame

        def decorate(target: Target) -> Target:
            chosen = name if isinstance(name, str) else snake_case(target.__name__)
            self._add(Component(self.kind, chosen, target, caller.filename, caller.lineno or 0))
            return target

        return decorate(name) if callable(name) else decorate

    def _add(self, new: Component) -> None:
        known = self.built_ins if new.built_in else self.users
        old = known.get(name_key(new.name))
        if old and not _is_redefinition(old, new):
            raise ConfigError(
                f"{new.file}:{new.line}: the {self.kind} {new.name!r} is already registered at {old.file}:{old.line}. "
                "Give one of them another name."
            )
        known[name_key(new.name)] = new

    def replaces_built_in(self, component: Component) -> bool:
        """Whether this is a user's component that has a built-in's name."""
        return self.built_ins.get(name_key(component.name), component) is not component

    def names(self) -> list[str]:
        """Return the registered names, sorted."""
        return sorted(component.name for component in self.components.values())

    def find(self, name: str) -> Component | None:
        """Return the component of this name, or None."""
        return self.components.get(name_key(name))

    def get(self, name: str, path: KeyPath) -> Component:
        """Return the component of this name, or raise a `SettingError` for the key at `path`."""
        if component := self.find(name):
            return component
        cause = f"there is no {self.kind} {name!r}. {suggest(name, self.names())}"
        raise SettingError(path, f"{dotted(path)}: {cause} If it is your own, list its file under `plugins`.")


class _ColumnKinds(Registry):
    """The encoders of a table's columns. Each learns its name, under which a run stores it."""

    def _add(self, new: Component) -> None:
        super()._add(new)
        new.target.kind = new.name  # type: ignore[attr-defined]


def _is_redefinition(old: Component, new: Component) -> bool:
    """Whether `new` is `old` defined again, as when a notebook cell is rerun or a module is reloaded."""
    same = all(getattr(old.target, part) == getattr(new.target, part) for part in ("__module__", "__qualname__"))
    return same or old.target.__module__ == new.target.__module__ == "__main__"


MODELS = Registry("model")
DATA = Registry("data")
HOOKS = Registry("hook")
LOSSES = Registry("loss")
METRICS = Registry("metric")
CALLBACKS = Registry("callback")
SCHEDULES = Registry("schedule")
OPTIMIZERS = Registry("optimizer")
REGISTRIES = (DATA, MODELS, HOOKS, LOSSES, METRICS, CALLBACKS, SCHEDULES, OPTIMIZERS)  # those that take settings
COLUMNS = _ColumnKinds("kind of column")
RECIPES = Registry("recipe")
ALL_REGISTRIES = (*REGISTRIES, COLUMNS, RECIPES)

register_model = MODELS.register
register_data = DATA.register
register_hook = HOOKS.register
register_loss = LOSSES.register
register_metric = METRICS.register
register_callback = CALLBACKS.register
register_schedule = SCHEDULES.register
register_optimizer = OPTIMIZERS.register
register_column = COLUMNS.register
register_recipe = RECIPES.register
