"""What losses and metrics share: finding one by name, and setting it up for the model's kind of output."""

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import keras

from runner.aliases import JsonObject, Tensor
from runner.config.checking import Checker
from runner.data.spec import Target
from runner.engine.objective.label_formats import LabelFormat, format_of, takes_logits
from runner.errors import KeyPath, bad_setting, suggest
from runner.models.keras_objects import check_settings, construct
from runner.plugins.names import find_name, snake_case
from runner.plugins.registry import Component, Registry
from runner.plugins.signatures import read_signature

ALIASES = {
    "mse": "MeanSquaredError",
    "mae": "MeanAbsoluteError",
    "mape": "MeanAbsolutePercentageError",
    "msle": "MeanSquaredLogarithmicError",
    "bce": "BinaryCrossentropy",
    "kld": "KLDivergence",
}


@dataclass(frozen=True)
class ObjectiveEntry:
    """One entry of `training.loss` or `training.metrics`."""

    name: str
    settings: JsonObject
    path: KeyPath
    target: Target
    gives_logits: bool
    checker: Checker

    def refuse(self, cause: str) -> Exception:
        """Return an error about this entry."""
        return bad_setting(self.path, f"{self.name} {cause}.")

    def unknown(self, kind: str, registry: Registry, others: list[str]) -> Exception:
        """Return the error for a name that nothing has, with the nearest ones."""
        known = [*registry.names(), *(name if name.islower() else snake_case(name) for name in others)]
        return bad_setting(self.path, f"there is no {kind} {self.name!r}. {suggest(self.name, dict.fromkeys(known))}")


def keras_class(name: str, classes: Mapping[str, type]) -> type | None:
    """Return the class with this name or short name, in any spelling."""
    match = find_name(ALIASES.get(name.lower(), name), classes)
    return classes[match] if match else None


def make_keras_object(kind: type, entry: ObjectiveEntry, **defaults: object) -> keras.Loss | keras.Metric:
    """Make one of Keras's losses or metrics, with `from_logits` set to match the model."""
    signature = read_signature(kind).without("name", "dtype", "reduction", "fn")
    if entry.target.activation and "from_logits" in signature.parameters and kind.__name__ != "AUC":
        defaults["from_logits"] = entry.gives_logits
    given = {key: value for key, value in defaults.items() if key in signature.parameters} | entry.settings
    settings = check_settings(signature, given, entry.path, entry.name)
    if entry.target.activation and settings.get("from_logits", entry.gives_logits) != entry.gives_logits:
        raise entry.refuse("has a from_logits that contradicts model.output. Leave it out: it is set to match")
    # The IoU metrics count in integers otherwise, and so round sample weights down.
    return construct(kind, settings | ({"dtype": "float32"} if "IoU" in kind.__name__ else {}), entry.path)


def make_registered(component: Component, entry: ObjectiveEntry) -> Callable[..., Tensor]:
    """Return a user's loss or metric, with its settings applied."""
    settings = entry.checker.section(component.signature, entry.settings, entry.path, component.name)
    if component.supplied:
        return functools.partial(component.target, **settings)
    made: Callable[..., Tensor] = component.target(**settings)
    if not callable(made) or inspect.isclass(made):
        raise entry.refuse(f"must give a function of labels and outputs, or a Keras {component.kind}, not {made!r}")
    return made


def format_for(instance: object, entry: ObjectiveEntry) -> tuple[LabelFormat, bool]:
    """Return the object's label format, and whether it takes logits. Refuses what doesn't suit the task."""
    label_format, logits, task = format_of(instance), takes_logits(instance), entry.target.task
    if type(instance).__name__ == "KLDivergence" and task == "classification":
        label_format = LabelFormat.CATEGORICAL
    if label_format in (LabelFormat.SPARSE, LabelFormat.CATEGORICAL) and task in ("regression", "multilabel"):
        raise entry.refuse(f"is for one class among several, but the task is {task}")
    if logits and entry.target.activation and not entry.gives_logits:
        raise entry.refuse("takes raw scores, but model.output is probabilities")
    return label_format, logits
