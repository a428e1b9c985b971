"""Finding the settings that a model's own code leaves unused.

One that the user wrote is refused. One that was only a default is left out of the resolved config.
"""

from collections.abc import Sequence

from runner.aliases import JsonObject, Note
from runner.config.schema import Config, Named
from runner.data.spec import unnamed
from runner.engine.objective.heads import NO_LOSS
from runner.engine.objective.objective import StepLog
from runner.engine.steps.steps import Steps
from runner.engine.steps.traced_step import TracedStep
from runner.errors import bad_setting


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


def require_optimizer_used(steps: Steps, training: TracedStep) -> None:
    """Refuse a `train_step` that never applies the config's optimizer."""
    counter = getattr(steps.optimizer, "inner_optimizer", steps.optimizer).variables[0].value
    if training.graph is not None and not any(each is counter for each in training.captured_variables):
        cause = "the model's train_step never applies self.optimizer, so the optimizer and its rate would be ignored"
        raise bad_setting(("optimizer",), f"{cause}. Use it for at least some of the weights.")
