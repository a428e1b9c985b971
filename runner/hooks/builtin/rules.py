"""The rules that stop a run, or lower its learning rate."""

from dataclasses import asdict
from typing import Annotated

from pydantic import Field

from runner.aliases import JsonObject
from runner.config.schema import Count, Mode, NonNegative, Positive
from runner.errors import suggest
from runner.hooks.base import Cadence, Gauge, Hook, Values
from runner.hooks.context import Context, MetricNames
from runner.hooks.running_mean import RunningMean
from runner.plugins.registry import register_hook
from runner.rundir.training_stats import Plateau, is_better

Factor = Annotated[float, Field(gt=0, lt=1)]


class PatienceHook(Hook):
    """Owns one count of validations without improvement, which its own `min_delta` defines."""

    patience: int | None

    def __init__(self, min_delta: float) -> None:
        self.min_delta = min_delta
        self.plateau = Plateau()

    def before_train(self, context: Context) -> None:
        if self.plateau.best is None:  # a hook that is added on a resume starts from the run's best
            self.plateau.best = context.stats.best_validation_metric_value

    def count_validation(self, context: Context) -> int:
        """Take in this validation's monitor, and return how many in a row have not improved."""
        if (value := context.fresh_metrics.get(context.monitor)) is not None:
            self.plateau.update(value, context.stats.mode, self.min_delta)
        return self.plateau.waited

    def state_dict(self) -> JsonObject:
        return asdict(self.plateau)

    def load_state_dict(self, state: JsonObject) -> None:
        self.plateau = Plateau(**state)


@register_hook("early_stopping")
class EarlyStopping(PatienceHook):
    """Stop after `patience` validations in a row without a better `monitor`."""

    cadence = Cadence("validation")
    patience: int

    def __init__(self, patience: Count = 10, min_delta: NonNegative = 0.0) -> None:
        self.patience = patience
        super().__init__(min_delta)

    def trigger(self, context: Context) -> None:
        waited = self.count_validation(context)
        if waited >= self.patience:
            context.request_stop(f"{context.monitor} did not improve in {waited} validation{'s' * (waited > 1)}")

    def gauge(self, context: Context) -> Gauge:
        return Gauge("patience", self.plateau.waited, self.patience)


@register_hook("stop_at_target")
class StopAtTarget(Hook):
    """Stop once `metric` is strictly past `target`. A training metric is its mean since the last check."""

    def __init__(
        self, metric: str, target: Annotated[float, Field(allow_inf_nan=False)], mode: Mode | None = None
    ) -> None:
        self.metric = metric
        self.target = target
        self.mode = mode
        self.mean = RunningMean()
        if metric.startswith("val_"):
            self.cadence = Cadence("validation")

    def check(self, names: MetricNames) -> None:
        known = (*names.training, *names.validation)
        if self.metric not in known and not (names.open_ended and (self.mode or self.metric in names.modes)):
            raise ValueError(f"the run has no metric {self.metric!r}. {suggest(self.metric, known)}")
        self.mode = self.mode or names.modes.get(self.metric)
        if self.mode is None:
            raise ValueError(f"it is unknown whether a higher {self.metric} is better. Add `mode: min` or `mode: max`.")
        if self.metric in names.training:
            self.fetches = (self.metric,)
        else:
            self.cadence = Cadence("validation")

    def observe(self, context: Context, values: Values) -> None:
        if self.fetches:
            self.mean.add(values[self.metric], values["weight"])

    def trigger(self, context: Context) -> None:
        value = self.mean.value if self.fetches else context.fresh_metrics.get(self.metric)
        self.mean = RunningMean()
        if value is not None and is_better(value, self.target, str(self.mode)):
            context.request_stop(f"{self.metric} reached {value:.4g}, past {self.target:g}", target_reached=True)

    def state_dict(self) -> JsonObject:
        return {"metric": self.metric, "mean": dict(vars(self.mean))}

    def load_state_dict(self, state: JsonObject) -> None:
        self.mean = RunningMean(**state["mean"]) if state["metric"] == self.metric else RunningMean()


@register_hook("time_limit")
class TimeLimit(Hook):
    """Stop for good after `seconds` of training, summed over resumes."""

    cadence = Cadence("call")

    def __init__(self, seconds: Positive) -> None:
        self.seconds = seconds

    def trigger(self, context: Context) -> None:
        if context.seconds >= self.seconds:
            context.request_stop(f"the time limit of {self.seconds:g} s was reached")

    def gauge(self, context: Context) -> Gauge:
        return Gauge("seconds", int(context.seconds), self.seconds)


@register_hook("lr_decay")
class LearningRateDecay(PatienceHook):
    """Multiply the rate by `factor` (0.96) on the hook's cadence or, with `patience`, by 0.5 on a plateau."""

    def __init__(
        self, factor: Factor | None = None, patience: Count | None = None, min_delta: NonNegative = 0.0
    ) -> None:
        if min_delta and patience is None:
            raise ValueError("min_delta has no effect without patience.")
        self.factor = factor or (0.96 if patience is None else 0.5)
        self.patience = patience
        super().__init__(min_delta)
        if patience is not None:
            self.cadence = Cadence("validation")

    def before_train(self, context: Context) -> None:
        if self.patience is not None:
            super().before_train(context)

    def trigger(self, context: Context) -> None:
        if self.patience is None:
            context.scale_learning_rate(self.factor)
        elif self.count_validation(context) >= self.patience:
            self.plateau.waited = 0
            context.scale_learning_rate(self.factor)

    def gauge(self, context: Context) -> Gauge | None:
        return Gauge("rate cut", self.plateau.waited, self.patience) if self.patience else None
