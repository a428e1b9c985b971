"""Hooks that wrap another hook. A hook says what to do; a proxy can say when."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

from runner.hooks.base import Cadence, Hook
from runner.hooks.context import MetricNames


class ProxyHook(Hook):
    """Forwards everything to `hook`, its cadence, fetches and state included. Subclass it to change one thing."""

    def __init__(self, hook: Hook) -> None:
        if not isinstance(hook, Hook):
            raise TypeError(f"{type(self).__name__} wraps an instance of runner.Hook, not {hook!r}")
        self.hook = hook

    def __getattr__(self, name: str) -> Any:
        if name == "hook":  # asked before __init__, as by copy
            raise AttributeError(name)
        return getattr(self.hook, name)

    @property
    def cadence(self) -> Cadence:
        return vars(self).get("cadence") or self.hook.cadence

    @cadence.setter
    def cadence(self, cadence: Cadence) -> None:
        vars(self)["cadence"] = cadence

    @property
    def fetches(self) -> Sequence[str]:
        return (*as_names(self.hook.fetches), *as_names(vars(self).get("fetches", ())))

    @fetches.setter
    def fetches(self, names: Sequence[str]) -> None:
        vars(self)["fetches"] = names

    @property
    def calls_user_code(self) -> bool:  # type: ignore[override]
        return self.hook.calls_user_code

    def uses(self, member: str) -> bool:
        """Whether this proxy or its hook does anything in a member.

        Mere forwarding doesn't count, or every proxy would give up many steps per call.
        """
        overridden = member in vars(self) or getattr(type(self), member) is not getattr(ProxyHook, member)
        return overridden or self.hook.uses(member)


def _forwarding(name: str) -> Callable[..., object]:
    @functools.wraps(getattr(Hook, name))
    def method(self: ProxyHook, *arguments: object, **named: object) -> object:
        return getattr(self.hook, name)(*arguments, **named)

    return method


# `__getattr__` never sees the methods that a proxy inherits.
for _name, _member in vars(Hook).items():
    if inspect.isfunction(_member) and _name not in vars(ProxyHook) and not _name.startswith("_"):
        setattr(ProxyHook, _name, _forwarding(_name))


class PeriodicHook(ProxyHook):
    """Calls the hook's `trigger` every so many steps or epochs. Its other members are called as usual."""

    def __init__(self, hook: Hook, every_steps: int | None = None, every_epochs: int | None = None) -> None:
        super().__init__(hook)
        every = every_steps if every_epochs is None else every_epochs
        if (every_steps is None) == (every_epochs is None) or not isinstance(every, int) or every < 1:
            raise ValueError("give either every_steps or every_epochs, as a whole number above 0")
        self.cadence = Cadence("steps" if every_steps else "epochs", every)
        self._require_periodic()

    def check(self, names: MetricNames) -> None:
        super().check(names)
        self._require_periodic()  # a hook may settle its cadence only now

    def _require_periodic(self) -> None:
        if self.hook.cadence.unit == "validation":
            raise ValueError("it acts after every validation. To change how often, set training.validate_every_steps.")
        if self.hook.cadence.unit == "call":
            raise ValueError("it acts after every compiled call, so it takes neither every_steps nor every_epochs.")
        if not self.uses("trigger"):
            raise ValueError("every_steps and every_epochs say when `trigger` is called, but this hook has none.")


def as_names(names: str | Sequence[str]) -> Sequence[str]:
    """Return a sequence of names, also where one name stands alone."""
    return [names] if isinstance(names, str) else names


def layers_of(hook: Hook) -> list[Hook]:
    """Return the hook and, if it is a proxy, all that it wraps."""
    return [hook, *layers_of(hook.hook)] if isinstance(hook, ProxyHook) else [hook]
