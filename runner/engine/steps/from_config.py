"""Making the model, the optimizer and the objective that a config describes."""

from runner.config.schema import Config
from runner.data.prepare import PreparedData
from runner.engine.init_from import set_first_weights
from runner.engine.memory import refusing_oversized_weights
from runner.engine.objective.heads import add_class_weights, make_heads
from runner.engine.objective.objective import Objective
from runner.engine.optimizers import OptimizerSettings, make_optimizer
from runner.engine.steps.steps import Steps, augmentation
from runner.models.building import build_model
from runner.rundir.checkpoints import Checkpoint


def make_steps(config: Config, data: PreparedData, settings: OptimizerSettings, checkpoint: Checkpoint | None) -> Steps:
    """Make everything that has variables, always in this order, since seeds and names follow from it."""
    spec, training = data.spec, config.training
    with refusing_oversized_weights():
        model = build_model(config.architecture, spec, training.dtype_policy)
    optimizer = make_optimizer(settings, training.dtype_policy)
    objective = Objective(make_heads(config, spec))
    if training.class_weights:
        add_class_weights(objective.heads, training.class_weights, data)
    augment = [augmentation(entry, ("data", "augment", i), spec) for i, entry in enumerate(data.source.augment)]
    steps = Steps(model, optimizer, objective, spec, augment)
    # Before the optimizer is built, since some copy the weights, and before a trace fixes any constants.
    set_first_weights(model, spec, training, checkpoint)
    if model.built and model.trainable_weights:
        optimizer.build(model.trainable_weights)
    return steps
