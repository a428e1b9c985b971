"""The base class of all hooks, and when one is triggered."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from runner.aliases import JsonObject
from runner.hooks.context import Context, MetricNames

Values = Mapping[str, Any]


@dataclass(frozen=True)
class Cadence:
    """After every `every` steps or epochs, after each validation, or after each compiled call.

    Calls vary in length, so only a rule that reads the clock anyway should act after each.
    """

    unit: Literal["steps", "epochs", "validation", "call"] = "epochs"
    every: int = 1

    def is_due(self, step: int | None, epoch_just_ended: int | None) -> bool:
        """Whether a periodic cadence falls on this step."""
        if self.unit == "steps":
            return step is not None and step % self.every == 0
        return self.unit == "epochs" and epoch_just_ended is not None and epoch_just_ended % self.every == 0


class Gauge(NamedTuple):
    """Something that a hook uses up, for the live display."""

    label: str
    used: float
    total: float


class Hook:
    """The base class of hooks. Override the members that you need: only those cost anything.

    A hook may look at the model freely, since random seeds are put back afterwards. What it must remember belongs in
    `state_dict`, or a resumed run will differ from one that never stopped. Each method gets the run's `Context`.
    """

    cadence: Cadence = Cadence()
    fetches: Sequence[str] = ()  # extra names for `values`: gradient_norm, weight_norm, outputs, or a metric
    calls_user_code: bool = False  # set by those of our own classes that call a user's functions

    def check(self, names: MetricNames) -> None:
        """Check the settings against the run's metrics, before its folder is made. Raise ValueError to refuse."""

    def setup(self, context: Context) -> None:
        """Prepare, once per `train` or `resume`, before `load_state_dict`."""

    def before_train(self, context: Context) -> None:
        """Act once per `train` or `resume`, after `load_state_dict`."""

    def after_train(self, context: Context) -> None:
        """Act at the end of a `train` or `resume`, also on a pause or a failure. `context.status` says which."""

    def before_epoch(self, context: Context) -> None:
        """Act once before each epoch, even when a resume falls inside it."""

    def after_epoch(self, context: Context) -> None:
        """Act once after each epoch, its validation and the triggers."""

    def before_validation(self, context: Context) -> None:
        """Act before each validation and the final test. `context.split` says which."""

    def before_validation_step(self, context: Context) -> None:
        """Act before each batch of a validation. This makes validation slower, and a pause waits for its end."""

    def after_validation_step(self, context: Context, values: Values) -> None:
        """Act after each batch of a validation, at the same cost. `values` has the metrics over its batches so far."""

    def after_validation(self, context: Context) -> None:
        """Act after each validation and the final test."""

    def trigger(self, context: Context) -> None:
        """Do the hook's own job, at each epoch's end or on the cadence given in the config."""

    def observe(self, context: Context, values: Values) -> None:
        """Take in `values`: arrays with an entry for every step since the last call. This doesn't slow training."""

    def before_step(self, context: Context) -> None:
        """Act before every step. This gives up many steps per call."""

    def after_step(self, context: Context, values: Values) -> None:
        """Act after every step, with its `values`. This gives up many steps per call."""

    def after_record(self, context: Context, kind: str, record: Values) -> None:
        """Act after a `record` is added to metrics.jsonl. Its `kind` is `validation`, `training` or `event`."""

    def state_dict(self) -> JsonObject:
        """Return what the hook must remember: plain JSON data and NumPy arrays, saved in every checkpoint."""
        return {}

    def load_state_dict(self, state: JsonObject) -> None:
        """Take back what `state_dict` gave."""

    def gauge(self, context: Context) -> Gauge | None:
        """Return what the live display shows for this hook, if anything."""
        return None

    def uses(self, member: str) -> bool:
        """Whether calling this member would do anything."""
        return member in vars(self) or getattr(type(self), member) is not getattr(Hook, member)
