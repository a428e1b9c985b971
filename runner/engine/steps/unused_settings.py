"""Finding the settings that a model's own code leaves unused.

One that the user wrote is refused. One that was only a default is left out of the resolved config.
"""

from collections.abc import Sequence

import keras

from runner.aliases import JsonObject, Note
from runner.config.schema import Config, Named
from runner.data.spec import unnamed
from runner.engine.objective.heads import NO_LOSS
from runner.engine.objective.objective import StepLog
from runner.engine.steps.steps import Steps
from runner.engine.steps.traced_step import TracedStep
from runner.errors import KeyPath, bad_setting
from runner.internals.optimizers import first_plain


def loss_in_use(config: Config, steps: Steps, logs: Sequence[StepLog], note: Note) -> Named | None:
    """Return `training.loss` as the traced steps use it. The first of `logs` is the training step's."""
    heads, is_given = steps.objective.heads, config.document.has("training", "loss")
    with_loss = [head for head in heads if head.loss]
    unused = [head for head in with_loss if not any(head.name in log.losses for log in logs)]
    if unused and is_given:
        cause = "the model computes its own loss and never calls Keras's compute_loss, so this would be ignored"
        raise bad_setting(("training", "loss"), f"{cause}. Remove it.")
    if len(unused) == len(with_loss):
        if not (steps.own_train_step or steps.own_loss or is_given):
            cause = f"is required for a custom task. With add_loss alone, write `{NO_LOSS}`."
            raise bad_setting(("training", "loss"), cause)
        return NO_LOSS
    if not logs[0].losses:
        note("training.loss applies only to validation and test: the model's train_step computes its own.")
    entries: Named | None = unnamed({head.name: head.loss_entry for head in heads})
    return entries


def metrics_in_use(config: Config, steps: Steps, logs: Sequence[StepLog]) -> list[Named] | JsonObject:
    """Return `training.metrics` as the traced steps use it."""
    heads = steps.objective.heads
    any_unused = any(head.metrics and not any(head.name in log.measured for log in logs) for head in heads)
    if any_unused and config.document.has("training", "metrics"):
        cause = "the model's own step never calls compute_metrics, so these would be ignored"
        raise bad_setting(("training", "metrics"), f"{cause}. Remove them.")
    for name, metric in (item for log in logs for item in log.stateful.items()):
        if getattr(metric.result(), "shape", None) != ():
            raise bad_setting(("training", "metrics"), f"{name} gives several values, but a metric must give one.")
    entries: list[Named] | JsonObject = unnamed(
        {head.name: [] if any_unused else head.metric_entries for head in heads}
    )
    return entries


def require_class_weights_used(config: Config, steps: Steps, training: TracedStep) -> None:
    """Refuse class weights that a model's own `compute_loss` would drop."""
    if config.training.class_weights and steps.own_loss and not steps.own_train_step and not training.step_log.losses:
        cause = "the model's compute_loss never calls Keras's, which applies them."
        raise bad_setting(("training", "class_weights"), cause)


def require_own_scores(config: Config, steps: Steps) -> None:
    """Refuse what changes a model's outputs before they are scored, if the model scores them itself."""
    training = config.training
    given = {("training", "calibrate"): training.calibrate, ("training", "threshold"): training.threshold}
    path = next((path for path, value in given.items() if value), None)
    if path and (steps.follows_fit or steps.own_test_step):
        kind = "is compiled" if steps.follows_fit else "has its own test_step"
        raise bad_setting(path, f"the model {kind}, so its scores would ignore this. Remove one of the two.")


def require_optimizer_used(path: KeyPath, optimizer: keras.Optimizer, steps: Steps, training: TracedStep) -> None:
    """Refuse a `train_step` that never applies one of the config's optimizers, or doesn't scale its loss for it."""
    shown = f"self.optimizers[{path[1]!r}]" if len(path) > 1 else "self.optimizer"
    counter = first_plain(optimizer).variables[0].value
    is_applied = optimizer.built and (
        training.graph is None or any(each is counter for each in training.captured_variables)
    )
    if not is_applied and not steps.own_train_step:
        raise bad_setting(path, f"would be ignored: only a model's own train_step can apply {shown}. Write one.")
    if not is_applied:
        cause = f"the model's train_step never applies {shown}, so the optimizer and its rate would be ignored"
        raise bad_setting(path, f"{cause}. Use it for at least some of the weights.")
    if len(path) > 1 and isinstance(optimizer, keras.optimizers.LossScaleOptimizer) and path[1] not in steps.scaled:
        fix = f"Take the gradients of {shown}.scale_loss(loss)"
        raise bad_setting(path, f"under mixed_float16 it divides the gradients by the loss's scale. {fix}.")
