"""Making the model, the optimizer and the objective that a config describes."""

from collections.abc import Sequence

import keras

from runner.aliases import Note
from runner.config.schema import Config, Named
from runner.config.values import COMPILED
from runner.data.prepare import PreparedData
from runner.data.spec import DataSpec
from runner.engine.execution.memory import refusing_oversized_weights
from runner.engine.init_from import set_first_weights
from runner.engine.model_info import ModelSettingsInUse, OptimizerInUse
from runner.engine.objective.class_weights import add_class_weights
from runner.engine.objective.heads import make_heads
from runner.engine.objective.objective import Objective
from runner.engine.optimizers.from_config import make_optimizers, rate_in_use, read_optimizer
from runner.engine.steps import unused_settings
from runner.engine.steps.compiled import CompiledSteps
from runner.engine.steps.from_compiled import compiled_settings, make_compiled_steps
from runner.engine.steps.steps import Steps
from runner.engine.steps.tokens import TokenSteps
from runner.engine.steps.traced_step import TracedStep
from runner.errors import KeyPath, bad_setting
from runner.models.building import build_model
from runner.models.context import BuildContext
from runner.models.keras_objects import make_layer
from runner.models.language.decoder import Decoder
from runner.rundir.checkpoints import Checkpoint


def make_steps(config: Config, data: PreparedData, checkpoint: Checkpoint | None, context: BuildContext) -> Steps:
    """Make everything that has variables, always in this order, since seeds and names follow from it."""
    training = config.training
    with refusing_oversized_weights():
        model = build_model(
            config.architecture,
            data.spec,
            training.dtype_policy,
            training.batch_size,
            context,
            training.recurrent_masks,
        )
    if model.compiled:
        steps: Steps = make_compiled_steps(model, config, data, _augmentation(data))
    else:
        steps = _configured_steps(model, config, data, context.note)
    unused_settings.require_own_scores(config, steps)
    # Before the optimizer is built, since some copy the weights, and before a trace fixes any constants.
    set_first_weights(model, data.spec, config, checkpoint, context.note)
    return steps


def build_optimizer(steps: Steps) -> None:
    """Build the config's one optimizer. Any other is built by its first step, which tells what its weights are."""
    if steps.model.built and steps.model.trainable_weights and not steps.follows_fit and not steps.named:
        steps.optimizer.build(steps.model.trainable_weights)


def settings_in_use(config: Config, steps: Steps, traced: Sequence[TracedStep], note: Note) -> ModelSettingsInUse:
    """Return the settings that the traced steps use, and refuse any that they ignore. The first step is training's."""
    if isinstance(steps, CompiledSteps):
        return compiled_settings(config, steps)
    logs = [step.step_log for step in traced]
    loss = unused_settings.loss_in_use(config, steps, logs, note)
    metrics = unused_settings.metrics_in_use(config, steps, logs)
    unused_settings.require_class_weights_used(config, steps, traced[0])
    optimizers = []
    for choice, optimizer in zip(config.optimizers, steps.run_optimizers, strict=True):
        unused_settings.require_optimizer_used(choice.path, optimizer, steps, traced[0])
        settings = read_optimizer(config, choice, note)
        optimizers.append(OptimizerInUse(settings.to_mapping(), rate_in_use(settings, optimizer)))
    return ModelSettingsInUse(optimizers, loss, metrics, config.model.output)


def _configured_steps(model: keras.Model, config: Config, data: PreparedData, note: Note) -> Steps:
    training = config.training
    if config.optimizer.settings["name"] == COMPILED:
        raise bad_setting(
            (*config.optimizer.path, "name"), "the model isn't compiled. Name an optimizer, such as adam."
        )
    optimizers = make_optimizers(config, note)
    if isinstance(model, Decoder):
        return TokenSteps(model, optimizers[0], config, data.spec)
    objective = Objective(make_heads(config, data.spec))
    if training.class_weights:
        add_class_weights(objective.heads, training.class_weights, data, model)
    named = dict(zip(config.optimizer_names, optimizers, strict=False))
    return Steps(model, optimizers[0], objective, data.spec, _augmentation(data), named)


def _augmentation(data: PreparedData) -> list[keras.Layer]:
    return [_augment_layer(entry, ("data", "augment", i), data.spec) for i, entry in enumerate(data.source.augment)]


def _augment_layer(entry: Named, path: KeyPath, spec: DataSpec) -> keras.Layer:
    """Make a layer of `data.augment`, with the pixels' range.

    Keras's colour layers assume pixels up to 255, and would silently wash out or clip any others.
    """
    return make_layer(entry, path, value_range=(0.0, 255 * spec.scale)) if spec.scale else make_layer(entry, path)
