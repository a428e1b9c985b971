"""Refusing settings that a model's own code would leave unused."""

from collections.abc import Callable

from runner.config.schema import Config
from runner.data.spec import unnamed
from runner.engine.objective.heads import NO_LOSS
from runner.engine.steps.steps import Steps
from runner.engine.steps.traced_step import TracedStep
from runner.errors import bad_setting


def require_settings_used(
    config: Config, steps: Steps, training: TracedStep, scoring: TracedStep | None, note: Callable[[str], None]
) -> None:
    """What the user wrote is refused. What was only a default is taken out of the config again."""
    sheets = [step.sheet for step in (training, scoring) if step]
    heads = steps.objective.heads
    unused = [head for head in heads if head.loss and not any(head.name in sheet.losses for sheet in sheets)]
    if unused and config.document.has("training", "loss"):
        cause = "the model computes its own loss and never calls Keras's compute_loss, so this would be ignored"
        raise bad_setting(("training", "loss"), f"{cause}. Remove it.")
    if len(unused) == sum(head.loss is not None for head in heads):
        _require_loss_named(config, steps)
        config.training.loss = NO_LOSS
    elif not training.sheet.losses:
        note("training.loss applies only to validation and test: the model's train_step computes its own.")
    if any(head.metrics and not any(head.name in sheet.measured for sheet in sheets) for head in heads):
        if config.document.has("training", "metrics"):
            cause = "the model's own step never calls compute_metrics, so these would be ignored"
            raise bad_setting(("training", "metrics"), f"{cause}. Remove them.")
        config.training.metrics = unnamed({head.name: [] for head in heads})
    if config.training.class_weights and steps.own_loss and not steps.own_train_step and not training.sheet.losses:
        raise bad_setting(
            ("training", "class_weights"), "the model's compute_loss never calls Keras's, which applies them."
        )
    _require_optimizer_used(steps, training)
    for sheet in sheets:
        for name, metric in sheet.running.items():
            if getattr(metric.result(), "shape", None) != ():
                raise bad_setting(("training", "metrics"), f"{name} gives several values, but a metric must give one.")


def _require_loss_named(config: Config, steps: Steps) -> None:
    if not (steps.own_train_step or steps.own_loss or config.document.has("training", "loss")):
        raise bad_setting(
            ("training", "loss"), f"is required for a custom task. With add_loss alone, write `{NO_LOSS}`."
        )


def _require_optimizer_used(steps: Steps, training: TracedStep) -> None:
    counter = getattr(steps.optimizer, "inner_optimizer", steps.optimizer).variables[0].value
    if training.graph is not None and not any(each is counter for each in training.captured_variables):
        cause = "the model's train_step never applies self.optimizer, so the optimizer and its rate would be ignored"
        raise bad_setting(("optimizer",), f"{cause}. Use it for at least some of the weights.")
