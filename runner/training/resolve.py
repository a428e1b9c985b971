"""The one step that turns every `auto` and every open default of a config into the value in force."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from runner.config.schema import (
    MAX_STEPS_PER_CALL,
    Choice,
    Config,
    HookChoice,
    Mode,
    Named,
    OptimizerChoice,
    ResolvedConfig,
    ResolvedTraining,
    TrainingSettings,
)
from runner.config.values import NO_MONITOR
from runner.data.prepare import PreparedData
from runner.errors import bad_setting, suggest
from runner.hooks.base import Hook
from runner.hooks.builtin.rules import PatienceHook
from runner.hooks.context import MetricNames
from runner.hooks.proxies import layers_of
from runner.training.hooks.setup import CALLBACKS_LABEL, Hooks
from runner.training.rates.schedules import warmup_of

if TYPE_CHECKING:
    from runner.engine.model_info import ModelInfo, OptimizerInUse


@dataclass(frozen=True)
class Runtime:
    """The settings that TensorFlow really runs with."""

    threads: int
    onednn: bool


def resolve(
    config: Config,
    data: PreparedData,
    runtime: Runtime,
    model: ModelInfo,
    names: MetricNames,
    hooks: Hooks,
    callbacks: Sequence[Named],
) -> ResolvedConfig:
    """Return the config with what the data, the runtime, the model and the hooks turned out to need."""
    asked = config.training
    monitor, mode = _monitor(asked, names, hooks)
    training: dict[str, Any] = {
        "shuffle": data.shuffle,
        "loss": model.settings.loss,
        "metrics": model.settings.metrics,
        "monitor": monitor,
        "mode": mode,
        "compile": model.compile,
        "steps_per_call": MAX_STEPS_PER_CALL if asked.steps_per_call == "auto" else asked.steps_per_call,
        "threads": runtime.threads,
        "onednn": runtime.onednn,
    }
    in_use = zip(config.optimizers, model.settings.optimizers, strict=True)
    optimizers = [_optimizer(choice, used, asked.total_steps(model.epoch_length)) for choice, used in in_use]
    sections: dict[str, Any] = {
        "data": data.settings,
        "optimizers": optimizers,
        "architecture": replace(config.architecture, parameters={**config.architecture.parameters, **model.resolved}),
        "model": replace(config.model, output=model.settings.output),
        "callbacks": callbacks,
        "training": ResolvedTraining(**vars(asked) | training),
        "hooks": {label: _hook(choice, hooks[label]) for label, choice in config.hooks.items()},
    }
    return ResolvedConfig(**vars(config) | sections)


def _monitor(training: TrainingSettings, names: MetricNames, hooks: Hooks) -> tuple[str, Mode]:
    """Return the metric that decides which checkpoint is best, and whether lower or higher is better."""
    path = ("training", "monitor")
    known = (*names.validation, *names.training)
    # By default, the best checkpoint is the one whose weights a Keras callback keeps.
    kept: dict[str, Mode | None] = getattr(hooks.get(CALLBACKS_LABEL), "kept_monitors", {})
    usable = (name for name in (*kept, "val_loss", "loss") if name in known and (kept.get(name) or name in names.modes))
    monitor = training.monitor or next(usable, NO_MONITOR)
    if monitor == NO_MONITOR:
        if label := next((label for label, hook in hooks.items() if _needs_monitor(hook)), None):
            fix = "Remove the hook, or name a metric in training.monitor"
            raise bad_setting(("hooks", label), f"waits for the monitor to improve, but the run has none. {fix}.")
        return monitor, "min"
    if monitor not in known and not (names.open_ended and training.mode):
        advice = suggest(monitor, known)
        if monitor.startswith("val_") and not names.validation:
            advice = "There is no validation split."
        elif names.open_ended:
            advice += " For a value that a hook logs, set training.mode too."
        raise bad_setting(path, f"the run has no metric {monitor!r}. {advice}")
    mode = training.mode or kept.get(monitor) or names.modes.get(monitor)
    if mode is None:
        raise bad_setting(path, f"it is unknown whether a higher {monitor} is better. Set training.mode to min or max.")
    return monitor, mode


def _needs_monitor(hook: Hook) -> bool:
    return any(isinstance(layer, PatienceHook) and layer.patience for layer in layers_of(hook))


def _optimizer(choice: OptimizerChoice, used: OptimizerInUse, total_steps: int | None) -> OptimizerChoice:
    """Fill in the defaults, and the schedule's length, so that more epochs later don't reshape what is trained."""
    parameters = dict(choice.schedule.parameters)
    if parameters.get("steps", 0) is None:
        parameters["steps"] = total_steps
    if not choice.schedule_gives_rate:
        parameters["warmup_steps"] = warmup_of(parameters["warmup_steps"], parameters.get("steps"))
    rate = replace(choice.rate, learning_rate=None if choice.schedule_gives_rate else used.learning_rate)
    return OptimizerChoice(choice.path, used.settings, rate, Choice(choice.schedule.component, parameters))


def _hook(choice: HookChoice, hook: Hook) -> HookChoice:
    """Add the defaults that a built-in hook has chosen itself, such as lr_decay its factor."""
    if not choice.component.built_in:
        return choice
    parameters = {name: getattr(hook, name) if value is None else value for name, value in choice.parameters.items()}
    return replace(choice, parameters=parameters)
