"""Any Keras optimizer, from the config."""

from dataclasses import dataclass

import keras

from runner.aliases import JsonObject, Note
from runner.compat.optimizers import fuse_update
from runner.config.checking import Checker
from runner.config.schema import Config, Count, NonNegative, Positive
from runner.errors import bad_setting
from runner.models.keras_objects import classes_in, construct, find_class
from runner.plugins.names import name_key
from runner.plugins.signatures import Parameter, Signature, read_signature

# The two left out wrap other optimizers. Loss scaling follows from `dtype_policy`.
OPTIMIZERS = classes_in(keras.optimizers, keras.optimizers.Optimizer, but=("LossScaleOptimizer", "MultiOptimizer"))
_PATH = ("optimizer",)
# Keras has no annotations, and would take some wrong values, such as a negative clipnorm, for "off".
_TYPES = {
    **dict.fromkeys(("clipnorm", "clipvalue", "global_clipnorm", "loss_scale_factor"), Positive | None),
    **dict.fromkeys(("gradient_accumulation_steps", "ema_overwrite_frequency"), Count | None),
    "weight_decay": NonNegative | None,
}


def optimizer_signature(kind: type) -> Signature:
    """Return the arguments that a config can give to a Keras optimizer."""
    parameters = read_signature(kind).without("name").parameters
    return Signature({name: Parameter(_TYPES.get(name, p.annotation), p.default) for name, p in parameters.items()})


@dataclass(frozen=True)
class OptimizerSettings:
    """An optimizer's class and arguments, with Keras's defaults filled in."""

    kind: type[keras.Optimizer]
    learning_rate: float
    arguments: JsonObject

    def to_mapping(self) -> JsonObject:
        """Return the `optimizer` section, without the keys about the rate."""
        return {"name": name_key(self.kind.__name__)} | self.arguments


def read_optimizer(config: Config, note: Note) -> OptimizerSettings:
    """Check the `optimizer` section against the signature of the class that it names."""
    given = dict(config.optimizer)
    kind = find_class(given.pop("name"), OPTIMIZERS, "optimizer", (*_PATH, "name"))
    ours = Signature(dict.fromkeys(("min_learning_rate", "schedule"), Parameter(object, None)))  # for suggestions
    checked = Checker(config.document, note).section(
        optimizer_signature(kind) | ours, given, _PATH, name_key(kind.__name__)
    )
    arguments = {name: value for name, value in checked.items() if name not in (*ours.parameters, "learning_rate")}
    rate = config.rate.learning_rate or checked["learning_rate"]
    if config.rate.min_learning_rate > rate:
        raise bad_setting((*_PATH, "min_learning_rate"), f"is above the learning_rate of {rate:g}.")
    if not arguments["use_ema"] and (arguments["ema_momentum"] != 0.99 or arguments["ema_overwrite_frequency"]):
        raise bad_setting(_PATH, "ema_momentum and ema_overwrite_frequency have no effect without `use_ema: true`.")
    return OptimizerSettings(kind, rate, arguments)


def make_optimizer(settings: OptimizerSettings, dtype_policy: str) -> keras.Optimizer:
    """Make the optimizer, inside one that scales the loss if the policy needs that."""
    optimizer = construct(settings.kind, settings.arguments | {"learning_rate": settings.learning_rate}, _PATH)
    fuse_update(optimizer)
    if dtype_policy != "mixed_float16":
        return optimizer
    if settings.arguments["loss_scale_factor"]:
        cause = "can't be set under mixed_float16, which scales the loss itself."
        raise bad_setting((*_PATH, "loss_scale_factor"), cause)
    return keras.optimizers.LossScaleOptimizer(optimizer)
