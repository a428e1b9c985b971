"""All that a hook sees of a run."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from runner.config.schema import Mode

if TYPE_CHECKING:
    import keras

    from runner.aliases import JsonObject
    from runner.config.schema import Mode
    from runner.data.spec import DataSpec
    from runner.rundir.media import MediaType
    from runner.rundir.training_stats import TrainingStats


@dataclass(frozen=True)
class MetricNames:
    """The metrics that a run will report, known before it starts."""

    training: tuple[str, ...]
    validation: tuple[str, ...]
    modes: Mapping[str, Mode]  # for those whose better direction is known
    open_ended: bool  # the user's own hooks may log further names


class Context(ABC):
    """What a hook is given: a view of the run, and the ways to act on it."""

    model: keras.Model
    spec: DataSpec
    stats: TrainingStats
    run_dir: Path
    config: JsonObject  # the settings in force, as plain data
    monitor: str
    controls_rate: bool = True  # false for a model that was compiled with a schedule or with several optimizers
    steps_per_epoch: int | None = None  # None if the data doesn't tell
    status: str  # "running" until `after_train`, where it says how the run ended
    split: str  # "validation" or "test" around a validation, else "train"

    @property
    def global_step(self) -> int:
        """The number of batches trained."""
        return self.stats.global_step

    @property
    def learning_rate(self) -> float:
        """The rate of the next step."""
        return self.stats.learning_rate

    @property
    @abstractmethod
    def epochs_completed(self) -> int:
        """The number of epochs that have ended."""

    @property
    @abstractmethod
    def time_spent(self) -> Mapping[str, float]:
        """This process's seconds so far by purpose, such as `steps`, `waiting for data` and `validation`."""

    @property
    @abstractmethod
    def seconds(self) -> float:
        """The time in the loop so far, summed over resumes."""

    @property
    @abstractmethod
    def metrics(self) -> Mapping[str, float]:
        """The training means since the last validation, the latest `val_` values, and what was logged."""

    @property
    @abstractmethod
    def training_metrics(self) -> Mapping[str, float]:
        """The training means since the last validation, alone."""

    @property
    @abstractmethod
    def fresh_metrics(self) -> Mapping[str, float]:
        """The history row in the making: only what this validation measured, and what was logged since the last."""

    @abstractmethod
    def log(self, name: str, value: float) -> None:
        """Put a value into the next row of the history. It can be the `monitor`."""

    def log_image(self, name: str, value: object) -> None:
        """Record a picture at this step, for the HTML report and for trackers such as TensorBoard.

        Args:
            name: Groups the pictures of different steps.
            value: An array or tensor of [height, width] or [height, width, channels], a batch of those, which becomes a
                grid, a Pillow image or a matplotlib figure. Whole numbers run from 0 to 255, and others from 0 to 1.
        """
        from runner.hooks.encoding import encode_image

        self._log_media("image", str(name), encode_image(value))

    def log_text(self, name: str, value: object) -> None:
        """Record `value` as plain text under `name` at this step, like `log_image`."""
        from runner.hooks.encoding import encode_text

        self._log_media("text", str(name), encode_text(value))

    def log_histogram(self, name: str, value: object) -> None:
        """Record the distribution of `value`, an array, tensor or weight, under `name`, like `log_image`."""
        from runner.hooks.encoding import encode_histogram

        self._log_media("histogram", str(name), encode_histogram(value))

    @abstractmethod
    def _log_media(self, type: MediaType, name: str, content: bytes) -> None: ...

    @abstractmethod
    def report(self, text: str) -> None:
        """Show an event to the user, and keep it in the run's log."""

    @abstractmethod
    def scale_learning_rate(self, factor: float) -> tuple[float, float]:
        """Multiply the rate from the next step on, down to its floor at most. Returns the old and the new rate."""

    @abstractmethod
    def set_learning_rate(self, rate: float) -> None:
        """Use this rate for the next step. A schedule goes on from there."""

    @abstractmethod
    def warn(self, message: str) -> None:
        """Show a warning. Unlike an event, it is no part of the run's log."""

    @abstractmethod
    def warn_inexact(self, cause: str) -> None:
        """Tell the user why a resume of this run won't be bit-exact, and record that with the run."""

    @abstractmethod
    def request_stop(self, reason: str, *, target_reached: bool = False) -> None:
        """End the run at this step, for good. `target_reached` also records the seconds and steps that it took."""

    @abstractmethod
    def request_checkpoint(self) -> None:
        """Save a checkpoint once all hooks have acted on this step."""


def guessed_modes(names: Iterable[str]) -> dict[str, Mode]:
    """Return, for the names that tell it, whether a lower or a higher value is better."""
    words: dict[str, Mode] = dict.fromkeys(("acc", "auc", "f1", "precision", "recall", "r2", "iou", "score"), "max")
    words |= dict.fromkeys(("loss", "error", "mse", "mae", "entropy", "perplexity"), "min")
    return {name: mode for name in names for word, mode in words.items() if word in name.lower()}
