"""The names under which components, such as models, data sources and hooks, are known."""

import inspect
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar, overload

from runner.errors import ConfigError, KeyPath, SettingError, dotted, suggest
from runner.plugins.names import name_key, snake_case
from runner.plugins.signatures import REQUIRED, Signature, read_signature

Target = TypeVar("Target", bound=Callable[..., object])

# The built-ins of the first release, whose names no user's component can have. This list never grows: any other
# built-in gives way to a user's component of its name, so that adding one breaks nobody's plugin.
_RESERVED_NAMES = {
    "data": ("arrays", "cifar10", "digits", "fashion_mnist", "image_folder", "mnist", "table"),
    "model": ("cnn", "mlp", "resnet", "sequential"),
    "hook": (
        "checkpoint", "early_stopping", "lr_decay", "recover_divergence", "stop_at_target", "tensorboard", "time_limit",
    ),
    "schedule": ("constant", "cosine", "exponential", "linear", "one_cycle"),
}  # fmt: skip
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
    def can_be_shadowed(self) -> bool:
        """Whether this is a built-in that gives way to a user's component of the same name."""
        return self.built_in and self.name not in _RESERVED_NAMES.get(self.kind, ())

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
    """The components of one kind, by name."""

    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.components: dict[str, Component] = {}  # the ones in force, by `name_key`
        self._shadowed: dict[str, Component] = {}  # built-ins that come back when the user's component is removed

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
        key = name_key(new.name)
        old = self.components.get(key)
        if old and new.can_be_shadowed and not old.built_in:  # the user's code was imported before ours
            self._shadowed[key] = new
            return
        if old and old.can_be_shadowed and not new.built_in:
            self._shadowed[key] = old
        elif old and not _is_redefinition(old, new):
            first = "as a built-in " if old.built_in else ""
            raise ConfigError(
                f"{new.file}:{new.line}: the {self.kind} {new.name!r} is already registered {first}"
                f"at {old.file}:{old.line}. Give one of them another name."
            )
        self.components[key] = new

    def remove(self, component: Component) -> None:
        """Unregister a component, and bring back the built-in that it shadowed, if any."""
        key = name_key(component.name)
        del self.components[key]
        if key in self._shadowed:
            self.components[key] = self._shadowed.pop(key)

    def restore(self, component: Component) -> None:
        """Register a removed component again, unless another of the user's has taken its name since."""
        current = self.find(component.name)
        if current is None or current.can_be_shadowed:
            self._add(component)

    def is_settled(self, name: str) -> bool:
        """Whether `name` is registered, and will mean the same component whatever plugins are loaded."""
        component = self.find(name)
        return component is not None and not component.can_be_shadowed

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
REGISTRIES = (DATA, MODELS, HOOKS, LOSSES, METRICS, CALLBACKS, SCHEDULES, OPTIMIZERS)

register_model = MODELS.register
register_data = DATA.register
register_hook = HOOKS.register
register_loss = LOSSES.register
register_metric = METRICS.register
register_callback = CALLBACKS.register
register_schedule = SCHEDULES.register
register_optimizer = OPTIMIZERS.register
