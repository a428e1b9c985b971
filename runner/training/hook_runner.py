"""Calling a run's hooks, and saving and restoring their states."""

import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from runner.errors import RunnerError
from runner.hooks.base import Gauge, Hook
from runner.hooks.context import Context
from runner.hooks.proxies import layers_of
from runner.training.clock import Clock
from runner.training.hook_setup import FROM_PYTHON, Hooks, fetches_of, is_users

if TYPE_CHECKING:
    from runner.engine.engine import Engine

Kind = TypeVar("Kind", bound=Hook)


class HookRunner:
    def __init__(self, hooks: Hooks, engine: "Engine", clock: Clock, warn_inexact: Callable[[str], None]) -> None:
        self.hooks = hooks
        self.acting: str | None = None  # the label of the hook that is being called
        self._engine = engine
        self._clock = clock
        self._warn_inexact = warn_inexact
        self._users = {label for label, hook in hooks.items() if is_users(hook)}
        self._using: dict[str, Hooks] = {}

    def using(self, member: str) -> Hooks:
        if member not in self._using:
            self._using[member] = {label: hook for label, hook in self.hooks.items() if hook.uses(member)}
        return self._using[member]

    def find(self, kind: type[Kind]) -> Kind | None:
        layers = (layer for hook in self.hooks.values() for layer in layers_of(hook))
        return next((layer for layer in layers if isinstance(layer, kind)), None)

    def call(self, member: str, *arguments: Any, where: Callable[[Hook], bool] = lambda hook: True) -> None:
        for label, hook in self.using(member).items():
            if where(hook):
                with self._acting_as(label):
                    getattr(hook, member)(*arguments)

    def step_cadences(self) -> list[int]:
        return [hook.cadence.every for hook in self.using("trigger").values() if hook.cadence.unit == "steps"]

    def gauges(self, context: Context) -> list[Gauge]:
        return [gauge for hook in self.using("gauge").values() if (gauge := hook.gauge(context))]

    def describe(self) -> dict[str, dict[str, Any]]:
        return {
            label: {"kind": type(layers_of(hook)[-1]).__name__, "fetches": sorted(fetches_of(hook))}
            for label, hook in self.hooks.items()
        }

    def states(self) -> dict[str, dict[str, Any]]:
        return {
            label: description | {"state": self._plain(self.hooks[label].state_dict(), label)}
            for label, description in self.describe().items()
        }

    def restore(self, saved: dict[str, dict[str, Any]]) -> list[Hook]:
        """Returns the hooks that are as they were. One that is new, or of another kind now, starts afresh."""
        unchanged = []
        for label, description in self.describe().items():
            if label in saved and saved[label]["kind"] == description["kind"]:
                with self._acting_as(label):
                    self.hooks[label].load_state_dict(saved[label]["state"])
                if saved[label]["fetches"] == description["fetches"]:
                    unchanged.append(self.hooks[label])
        for label in saved:
            if label.startswith(FROM_PYTHON) and label not in self.hooks:
                self._warn_inexact(f"The run had the hook {saved[label]['kind']}. Pass it to runner.resume in `hooks`.")
        return unchanged

    @contextmanager
    def _acting_as(self, label: str) -> Iterator[None]:
        before, self.acting = self.acting, label
        try:
            with self._clock.spending("hooks"):
                if label in self._users:
                    with self._watching(label):
                        yield
                else:
                    yield
        finally:
            self.acting = before

    @contextmanager
    def _watching(self, label: str) -> Iterator[None]:
        """Looking at the model changes nothing, and what a resume would lose is reported."""
        generators = _global_generators()
        with self._engine.unchanged_by(f"The hook {label}"):
            yield
        if _global_generators() != generators:
            self._warn_inexact(
                f"The hook {label} draws from the global generator of `random` or NumPy, whose state isn't saved. "
                "Use np.random.default_rng(context.global_step)."
            )

    def _plain(self, value: Any, label: str) -> Any:
        """A copy that JSON will give back unchanged, or an error now rather than a different run later."""
        if isinstance(value, np.generic):
            if isinstance(value, np.float32 | np.float16):
                self._warn_inexact(f"The hook {label} keeps a {value.dtype} in its state. Convert it with float().")
            return value.item()
        if isinstance(value, str | int | float | None):
            return value
        if isinstance(value, list | tuple):
            return [self._plain(item, label) for item in value]
        if isinstance(value, dict) and all(isinstance(key, str) for key in value):
            return {key: self._plain(item, label) for key, item in value.items()}
        found = "a dict whose keys aren't all text" if isinstance(value, dict) else f"a {type(value).__name__}"
        raise RunnerError(f"The state_dict of the hook {label} must be plain JSON data, but it holds {found}.")


def _global_generators() -> tuple[Any, ...]:
    numpy_state: Any = np.random.get_state()
    return random.getstate(), numpy_state[1].tobytes(), numpy_state[2:]
