"""Stopping once a metric is good enough."""

from typing import Annotated

from pydantic import Field

from runner.aliases import JsonObject
from runner.config.schema import Mode
from runner.errors import suggest
from runner.hooks.base import Hook, Values
from runner.hooks.cadence import Cadence
from runner.hooks.context import Context, MetricNames
from runner.hooks.running_mean import RunningMean
from runner.plugins.registry import register_hook
from runner.rundir.training_stats import is_better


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
