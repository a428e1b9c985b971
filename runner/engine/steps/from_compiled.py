"""Training a compiled model: which settings of the config it honours, and which it has replaced."""

import keras
import numpy as np
import tensorflow as tf

from runner.config.schema import Config, Output
from runner.config.values import COMPILED
from runner.data.prepare import PreparedData
from runner.data.spec import DataSpec
from runner.data.splits import StreamSplit, leaves
from runner.engine.model_info import ModelSettingsInUse, OptimizerInUse
from runner.engine.objective.class_weights import add_class_weights
from runner.engine.objective.heads import Head
from runner.engine.objective.objective import final_operation
from runner.engine.steps.compiled import CompiledSteps
from runner.errors import KeyPath, bad_setting
from runner.internals.optimizers import rate_at
from runner.models.building import has_forward_pass, input_signature

_PROBED_STEPS = (0, 1, 10, 100, 1_000, 10_000)


def make_compiled_steps(
    model: keras.Model, config: Config, data: PreparedData, augment: list[keras.Layer]
) -> CompiledSteps:
    """Return the steps of a compiled model, and refuse the settings that its `compile` has already decided."""
    for path in _replaced_settings(config):
        cause = f"{config.architecture.component.name} compiles its model, so this would be ignored"
        raise bad_setting(path, f"{cause}. Remove it here, or remove compile() there.")
    steps = CompiledSteps(model, data.spec, _batch_sizes(config, data), augment, _class_weights(config, data, model))
    schedule, rate = config.optimizer.schedule, config.optimizer.rate
    has_schedule = schedule.component.name != "constant" or schedule.parameters["warmup_steps"]
    has_rate = rate.min_learning_rate or rate.learning_rate not in (None, _own_rate(steps))
    if not steps.takes_rate and (has_schedule or has_rate):
        cause = "the model was compiled with a schedule or with several optimizers, so no rate here would apply"
        raise bad_setting(("optimizer",), f"{cause}. Remove it.")
    return steps


def compiled_settings(config: Config, steps: CompiledSteps) -> ModelSettingsInUse:
    """Return what the resolved config says of a compiled model."""
    rate = config.optimizer.rate.learning_rate or _own_rate(steps)
    output = _output_kind(steps.model, steps.spec) or config.model.output
    return ModelSettingsInUse(
        [OptimizerInUse({**config.optimizer.settings, "name": COMPILED}, rate)], COMPILED, [], output
    )


def _replaced_settings(config: Config) -> list[KeyPath]:
    training, is_named = config.training, config.document.has("optimizer", "name")
    given: dict[KeyPath, object] = {
        ("optimizers",): config.optimizer_names,
        ("optimizer", "name"): is_named and config.optimizer.settings["name"] != COMPILED,
        **{("optimizer", key): True for key in config.optimizer.settings if key != "name"},
        ("training", "loss"): training.loss not in (None, COMPILED),
        ("training", "loss_weights"): training.loss_weights,
        ("training", "metrics"): training.metrics,
    }
    return [path for path, value in given.items() if value]


def _batch_sizes(config: Config, data: PreparedData) -> tuple[int, int]:
    """Return the rows of a full batch in training and in validation. A stream's first batch tells its own."""
    training = config.training

    def size(split: object, configured: int) -> int:
        return int(leaves(split.first_batches[0])[0].shape[0]) if isinstance(split, StreamSplit) else configured

    scored = size(data.splits.get("validation"), training.validation_batch_size or training.batch_size)
    return size(data.splits["train"], training.batch_size), scored


def _own_rate(steps: CompiledSteps) -> float:
    """Return the optimizer's rate as it was typed or, for a schedule, about its peak."""
    return float(str(np.float32(max(rate_at(steps.optimizer, step) for step in _PROBED_STEPS))))


def _class_weights(config: Config, data: PreparedData, model: keras.Model) -> dict[int, float] | None:
    """Return the weights by class index. With data as a script gave it, the keys are the indices already."""
    setting, target = config.training.class_weights, next(iter(data.spec.targets.values()))
    if not setting:
        return None
    if target.task == "custom" and isinstance(setting, dict) and all(key.lstrip("-").isdecimal() for key in setting):
        return {int(key): weight for key, weight in setting.items()}
    heads = [Head(name, each, gives_logits=True) for name, each in data.spec.targets.items()]
    add_class_weights(heads, setting, data, model)
    return dict(enumerate(heads[0].class_weights or ()))


def _output_kind(model: keras.Model, spec: DataSpec) -> Output | None:
    """Return `probabilities` if a classifier ends in a softmax or a sigmoid, so that `predict` adds no second one."""
    if not any(target.activation for target in spec.targets.values()) or not has_forward_pass(model):
        return None
    found: set[str | None] = set()

    def look(x: object) -> None:
        found.update(map(final_operation, tf.nest.flatten(model(x, training=False))))

    tf.function(look, autograph=False).get_concrete_function(input_signature(spec))
    return "probabilities" if found & {"softmax", "sigmoid"} else None
