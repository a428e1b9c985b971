"""Reading a component's schema from its typed signature."""

import dataclasses
import inspect
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

REQUIRED: object = inspect.Parameter.empty  # the default of a parameter that has none


@dataclass(frozen=True)
class Parameter:
    """A setting's type and default."""

    annotation: object
    default: Any = REQUIRED


@dataclass(frozen=True)
class Signature:
    """The settings that a component takes, by name. `a | b` has those of both."""

    parameters: dict[str, Parameter] = field(default_factory=dict)
    open_ended: bool = False  # a function with **kwargs takes any key

    def without(self, *names: str) -> "Signature":
        """Return a copy that lacks these parameters."""
        return Signature({name: p for name, p in self.parameters.items() if name not in names}, self.open_ended)

    def __or__(self, other: "Signature") -> "Signature":
        return Signature(self.parameters | other.parameters, self.open_ended or other.open_ended)


def read_signature(target: Callable[..., object]) -> Signature:
    """Return the settings of a function, or of a class's constructor."""
    parameters: dict[str, Parameter] = {}
    open_ended = False
    for function, declared in _declared_parameters(target):
        if declared.kind is declared.VAR_KEYWORD:
            open_ended = not inspect.isclass(target)
        elif declared.kind is not declared.VAR_POSITIONAL and declared.name not in parameters:
            default = _default(target, declared)
            parameters[declared.name] = Parameter(_annotation(function, declared.annotation, default), default)
    return Signature(parameters, open_ended)


def _declared_parameters(target: Callable[..., object]) -> Iterator[tuple[Callable[..., object], inspect.Parameter]]:
    """Yield each parameter with the function that declares it.

    A class that passes **kwargs on also takes the optional parameters of its parents in the same library.
    """
    if not inspect.isclass(target):
        yield from ((target, declared) for declared in inspect.signature(target).parameters.values())
        return
    owners = [owner for owner in target.__mro__[:-1] if "__init__" in vars(owner)]
    for depth, owner in enumerate(owners):
        if _is_from_keras(owner) and not _is_from_keras(target) and (depth or hasattr(target, "fit")):
            return
        function = vars(owner)["__init__"]
        declared = list(inspect.signature(function).parameters.values())[1:]
        yield from ((function, each) for each in declared if not depth or each.default is not REQUIRED)
        if not any(each.kind is each.VAR_KEYWORD for each in declared):
            return


def _is_from_keras(owner: type) -> bool:
    return owner.__module__.startswith("keras.")


def _default(target: Callable[..., object], declared: inspect.Parameter) -> object:
    if dataclasses.is_dataclass(target):
        for member in dataclasses.fields(target):
            if member.name == declared.name and member.default_factory is not dataclasses.MISSING:
                return member.default_factory()
    return declared.default


def _annotation(function: Callable[..., object], annotation: object, default: object) -> object:
    if isinstance(annotation, str):
        function = inspect.unwrap(function)
        namespace = getattr(function, "__globals__", None) or vars(sys.modules[function.__module__])
        try:
            return eval(annotation, namespace)  # what typing.get_type_hints does, for one parameter at a time
        except NameError:  # imported only for type checkers
            return Any
    if annotation is not REQUIRED:
        return annotation
    # Without an annotation, as in all of Keras, the default tells the kind: `nesterov: no` must not arrive as text.
    if isinstance(default, bool):
        return bool
    if isinstance(default, float):
        return float | None
    return Path if isinstance(default, Path) else Any
