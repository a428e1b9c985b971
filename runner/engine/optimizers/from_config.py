"""Making any Keras optimizer, or a registered one, from the config."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass

import keras

from runner.aliases import JsonObject, Note
from runner.config.checking import Checker
from runner.config.schema import Config, Count, NonNegative, OptimizerChoice, Positive
from runner.errors import KeyPath, bad_setting
from runner.internals.optimizers import fuse_update, rate_at, rate_variable
from runner.models.keras_objects import classes_in, construct, find_class
from runner.plugins.names import name_key
from runner.plugins.registry import OPTIMIZERS
from runner.plugins.signatures import REQUIRED, Parameter, Signature, read_signature

Factory = Callable[..., keras.Optimizer]

# The two left out wrap other optimizers. Loss scaling follows from `dtype_policy`.
KERAS_OPTIMIZERS = classes_in(keras.optimizers, keras.Optimizer, but=("LossScaleOptimizer", "MultiOptimizer"))
_OUR_KEYS = ("min_learning_rate", "rate_factors", "schedule")
# Keras has no annotations, and would take some wrong values, such as a negative clipnorm, for "off".
_TYPES = {
    **dict.fromkeys(("clipnorm", "clipvalue", "global_clipnorm", "loss_scale_factor"), Positive | None),
    **dict.fromkeys(("gradient_accumulation_steps", "ema_overwrite_frequency"), Count | None),
    "weight_decay": NonNegative | None,
}


@dataclass(frozen=True)
class OptimizerSettings:
    """What makes an optimizer, and its arguments, with the defaults filled in."""

    path: KeyPath
    name: str
    factory: Factory
    learning_rate: float | None  # None: whichever the factory chooses
    arguments: JsonObject

    def to_mapping(self) -> JsonObject:
        """Return the optimizer's section, without the keys about the rate."""
        return {"name": self.name} | self.arguments


def make_optimizers(config: Config, note: Note) -> list[keras.Optimizer]:
    """Make the config's named optimizers, or else its only one."""
    policy = config.training.dtype_policy
    return [_make(read_optimizer(config, choice, note), policy) for choice in config.optimizers]


def read_optimizer(config: Config, choice: OptimizerChoice, note: Note) -> OptimizerSettings:
    """Check an optimizer's section against the signature of what it names."""
    given, path = dict(choice.settings), choice.path
    name, factory = _find(str(given.pop("name")), (*path, "name"))
    signature = _signature(factory)
    default_rate = signature.parameters.get("learning_rate", Parameter(object, None)).default
    ours = Signature(dict.fromkeys(("learning_rate", *_OUR_KEYS), Parameter(object, None)))  # for suggestions
    checked = Checker(config.document, note).section(signature | ours, given, path, name)
    arguments = {key: value for key, value in checked.items() if key not in ours.parameters}
    rate = choice.rate.learning_rate or default_rate
    if rate is REQUIRED and not choice.schedule_gives_rate:
        raise bad_setting(path, f"{name} needs the setting 'learning_rate'.")
    rate = 0.0 if rate is REQUIRED else rate
    if rate and choice.rate.min_learning_rate > rate and not choice.schedule_gives_rate:
        raise bad_setting((*path, "min_learning_rate"), f"is above the learning_rate of {rate:g}.")
    has_ema_settings = arguments.get("ema_momentum", 0.99) != 0.99 or arguments.get("ema_overwrite_frequency")
    if has_ema_settings and not arguments.get("use_ema", True):
        raise bad_setting(path, "ema_momentum and ema_overwrite_frequency have no effect without `use_ema: true`.")
    return OptimizerSettings(path, name, factory, rate, arguments)


def rate_in_use(settings: OptimizerSettings, optimizer: keras.Optimizer) -> float:
    """Return the rate of an optimizer that hasn't trained yet, in the shortest spelling of its precision."""
    return settings.learning_rate or float(f"{rate_at(optimizer, 0):.7g}")


def _find(name: str, path: KeyPath) -> tuple[str, Factory]:
    if component := OPTIMIZERS.find(name):
        return component.name, component.target
    kind = find_class(name, dict.fromkeys(OPTIMIZERS.names(), object) | KERAS_OPTIMIZERS, "optimizer", path)
    return name_key(kind.__name__), kind


def _signature(factory: Factory) -> Signature:
    """Return what a config can give. A subclass that passes **kwargs on also takes its Keras parent's settings."""
    signature = read_signature(factory)
    if inspect.isclass(factory) and inspect.getfullargspec(factory).varkw:
        parent = next((kind for kind in factory.__mro__ if kind.__module__.startswith("keras.")), factory)
        signature = signature | read_signature(parent).without(*signature.parameters)
    parameters = signature.without("name").parameters
    typed = {name: Parameter(_TYPES.get(name, each.annotation), each.default) for name, each in parameters.items()}
    return Signature(typed, signature.open_ended)


def _make(settings: OptimizerSettings, dtype_policy: str) -> keras.Optimizer:
    """Make the optimizer, inside one that scales the loss if the policy needs that."""
    path, takes_rate = settings.path, "learning_rate" in _signature(settings.factory).parameters
    rate = {"learning_rate": float(settings.learning_rate)} if takes_rate and settings.learning_rate is not None else {}
    optimizer = construct(settings.factory, settings.arguments | rate, path)
    if not isinstance(optimizer, keras.Optimizer):
        raise bad_setting((*path, "name"), f"{settings.name} must give a keras.Optimizer, not {type(optimizer)}.")
    if rate_variable(optimizer) is None:
        fix = "Give it a number as its rate, and put the schedule under `schedule`"
        raise bad_setting((*path, "name"), f"{settings.name} has a schedule, or several rates, of its own. {fix}.")
    fuse_update(optimizer)
    if dtype_policy != "mixed_float16" or isinstance(optimizer, keras.optimizers.LossScaleOptimizer):
        return optimizer
    if optimizer.loss_scale_factor:
        raise bad_setting(
            (*path, "loss_scale_factor"), "can't be set under mixed_float16, which scales the loss itself."
        )
    return keras.optimizers.LossScaleOptimizer(optimizer)
