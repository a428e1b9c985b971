"""Any Keras optimizer, from the config."""

from typing import Any

import keras

from runner.compat.dropout import fuse_update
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
    parameters = read_signature(kind).without("name").parameters
    return Signature({name: Parameter(_TYPES.get(name, p.annotation), p.default) for name, p in parameters.items()})


def make_optimizer(config: Config, checker: Checker) -> Any:
    """Fills in the config's optimizer with Keras's defaults."""
    given = dict(config.optimizer)
    kind = find_class(given.pop("name"), OPTIMIZERS, "optimizer", (*_PATH, "name"))
    ours = Signature(dict.fromkeys(("min_learning_rate", "schedule"), Parameter(Any, None)))  # for suggestions
    settings = checker.section(optimizer_signature(kind) | ours, given, _PATH, name_key(kind.__name__))
    settings = {name: value for name, value in settings.items() if name not in ours.parameters}
    rate = config.rate.learning_rate = config.rate.learning_rate or settings["learning_rate"]
    del settings["learning_rate"]
    if config.rate.min_learning_rate > rate:
        raise bad_setting((*_PATH, "min_learning_rate"), f"is above the learning_rate of {rate:g}.")
    if not settings["use_ema"] and (settings["ema_momentum"] != 0.99 or settings["ema_overwrite_frequency"]):
        raise bad_setting(_PATH, "ema_momentum and ema_overwrite_frequency have no effect without `use_ema: true`.")
    config.optimizer = {"name": name_key(kind.__name__)} | settings
    optimizer = construct(kind, settings | {"learning_rate": rate}, _PATH)
    fuse_update(optimizer)
    if config.training.dtype_policy != "mixed_float16":
        return optimizer
    if settings["loss_scale_factor"]:
        raise bad_setting(
            (*_PATH, "loss_scale_factor"), "can't be set under mixed_float16, which scales the loss itself."
        )
    return keras.optimizers.LossScaleOptimizer(optimizer)


def moving_averages(optimizer: Any) -> list[tuple[Any, Any]]:
    """Each weight beside its average under `use_ema`. Keras offers these only by overwriting the weights."""
    inner = getattr(optimizer, "inner_optimizer", optimizer)
    if not inner.use_ema or not inner.built:
        return []
    pairs = zip(inner._trainable_variables, inner._model_variables_moving_average, strict=True)
    return [(weight, average) for weight, average in pairs if average is not None]
