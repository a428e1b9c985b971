"""The base class of all hooks."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

from runner.hooks.cadence import Cadence
from runner.hooks.context import Context, MetricNames

Values = Mapping[str, Any]


class Gauge(NamedTuple):
    """Something that a hook uses up, for the live display."""

    label: str
    used: float
    total: float


class Hook:
    """Override the members that you need. Only those cost anything.

    A hook may look at the model freely: random seeds are put back afterwards. What it must remember belongs in
    `state_dict`, or a resumed run will differ from one that never stopped.
    """

    cadence: Cadence = Cadence()
    fetches: Sequence[str] = ()  # extra names for `values`: gradient_norm, weight_norm, outputs, or a metric
    calls_user_code: ClassVar[bool] = False  # set by those of our own classes that call a user's functions

    def check(self, names: MetricNames) -> None:
        """Before the run's folder is made. Raise ValueError to refuse the hook's settings."""

    def setup(self, context: Context) -> None:
        """Once per `train` or `resume`, before `load_state_dict`."""

    def before_train(self, context: Context) -> None:
        """Once per `train` or `resume`, after `load_state_dict`."""

    def after_train(self, context: Context) -> None:
        """Once per `train` or `resume`, also on a pause or a failure; `context.status` says which."""

    def before_epoch(self, context: Context) -> None:
        """Once per epoch, even when a resume falls inside it."""

    def after_epoch(self, context: Context) -> None:
        """Once per epoch, after its validation and the triggers."""

    def before_validation(self, context: Context) -> None:
        """Before each validation and the final test; `context.split` says which."""

    def before_validation_step(self, context: Context) -> None:
        """Before each batch of a validation. Overriding this or the next makes validation slower, and a pause waits."""

    def after_validation_step(self, context: Context, values: Values) -> None:
        """After each batch of a validation, with the metrics over its batches so far."""

    def after_validation(self, context: Context) -> None:
        """After each validation and the final test."""

    def trigger(self, context: Context) -> None:
        """The hook's own job: at each epoch's end, or on the cadence given in the config."""

    def observe(self, context: Context, values: Values) -> None:
        """Arrays with an entry for every step since the last call. Doesn't slow training."""

    def before_step(self, context: Context) -> None:
        """Before every step. Overriding this gives up many steps per call."""

    def after_step(self, context: Context, values: Values) -> None:
        """After every step, with its values. Overriding this gives up many steps per call."""

    def after_record(self, context: Context, kind: str, record: Values) -> None:
        """After a line is added to metrics.jsonl: a `validation`, a `training` log or an `event`."""

    def state_dict(self) -> dict[str, Any]:
        """Return what the hook must remember: plain JSON data and NumPy arrays, saved in every checkpoint."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Take back what `state_dict` gave."""

    def gauge(self, context: Context) -> Gauge | None:
        """What the live display shows for this hook."""
        return None

    def uses(self, member: str) -> bool:
        """Whether calling this member would do anything."""
        return member in vars(self) or getattr(type(self), member) is not getattr(Hook, member)
