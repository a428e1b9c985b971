"""The base of the hooks that copy a run's results to an experiment tracker, such as TensorBoard or MLflow."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from runner.hooks.base import Hook, Values
from runner.hooks.context import Context
from runner.rundir.media import Media

_NOT_METRICS = ("step", "epoch", "seconds")


class Tracker(Hook, ABC):
    """Turns all that a run records into calls of two methods.

    They are called between the tracker's `before_train` and its `after_train`, which comes after that of other hooks.
    The steps after a checkpoint come again on a resume, so it must drop or skip what was sent of them.
    """

    @abstractmethod
    def write_scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        """Record numbers at a step: a row of the history, the `steps/` means, or the `test_` scores."""

    @abstractmethod
    def write_media(self, media: Media) -> None:
        """Record a picture, a text or a histogram. Its file is already in the run's folder."""

    def after_record(self, context: Context, kind: str, record: Values) -> None:
        if kind != "event":
            prefix = "" if kind == "validation" else "steps/"
            metrics = (name for name, value in record.items() if name not in _NOT_METRICS and value is not None)
            self.write_scalars(record["step"], {prefix + name: record[name] for name in metrics})

    def after_validation(self, context: Context) -> None:
        if context.split == "test":
            scores = {name: value for name, value in context.metrics.items() if name.startswith("test_")}
            self.write_scalars(context.global_step, scores)
