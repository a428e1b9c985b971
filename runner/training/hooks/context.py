"""The `Context` that a run gives to its hooks: a view of its state, and the few ways to act on it."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace

from runner.errors import RunnerError
from runner.hooks.context import Context
from runner.hooks.tracker import Tracker
from runner.rundir.media import Media, MediaStore, MediaType
from runner.training.run_log import RunLog
from runner.training.setup import Experiment
from runner.training.state import Stop, TrainState

_POSITION_NAMES = ("kind", "epoch", "step", "seconds", "learning_rate")


class MediaLog:
    """Holds back what is logged before the first step, when the log may yet be cut back and trackers aren't open."""

    def __init__(self, store: MediaStore, trackers: Iterable[Tracker]) -> None:
        self._store, self._trackers = store, list(trackers)
        self._waiting: list[Media] | None = []

    def add(self, media: Media) -> None:
        """Store a value and pass it on, unless the run has that very one at that step."""
        if self._waiting is not None:
            self._waiting.append(media)
        elif self._store.add(media):
            for tracker in self._trackers:
                tracker.write_media(media)

    def start_at(self, step: int) -> None:
        """Go on from a step, once the log has been cut back to it."""
        self._store.remove_unlisted()
        waiting, self._waiting = self._waiting or [], None
        for media in waiting:
            self.add(replace(media, step=step))


class HookContext(Context):
    """Reads and changes the loop's state, and holds none of its own."""

    def __init__(self, state: TrainState, experiment: Experiment, log: RunLog, media: MediaLog) -> None:
        self._state, self._experiment, self._log, self._media = state, experiment, log, media
        self.model, self.spec, self.stats = experiment.engine.model, experiment.data.spec, state.stats
        self.run_dir, self.config = log.folder.path, log.record.config
        self.monitor = experiment.config.training.monitor
        self.steps_per_epoch = experiment.engine.info.epoch_length
        self.controls_rate = experiment.engine.info.takes_rate

    @property
    def status(self) -> str:  # type: ignore[override]
        return self._state.status

    @property
    def split(self) -> str:  # type: ignore[override]
        return self._state.split

    @property
    def epochs_completed(self) -> int:
        return self._state.progress.epochs_completed

    @property
    def seconds(self) -> float:
        return self._experiment.clock.seconds

    @property
    def time_spent(self) -> Mapping[str, float]:
        return dict(self._experiment.clock.spent)

    @property
    def metrics(self) -> Mapping[str, float]:
        progress = self._state.progress
        return progress.latest | self.training_metrics | progress.fresh_metrics | self._state.test

    @property
    def training_metrics(self) -> dict[str, float]:
        return self._experiment.engine.training_metrics(self._state.progress.since_validation)

    @property
    def fresh_metrics(self) -> Mapping[str, float]:
        return self._state.progress.fresh_metrics

    def log(self, name: str, value: float) -> None:
        names = self._experiment.names
        if name in (*_POSITION_NAMES, *names.training, *names.validation, *self._experiment.rates.columns):
            raise ValueError(f"context.log: the history already has {name!r}. Choose another name.")
        if self.split == "test":
            self._state.test[f"test_{name.removeprefix('val_').removeprefix('test_')}"] = float(value)
        else:
            self._state.progress.logged[str(name)] = float(value)

    def _log_media(self, type: MediaType, name: str, content: bytes) -> None:
        if not name.strip():
            raise ValueError(f"context.log_{type} needs a name.")
        self._media.add(Media(type, name.encode(errors="replace").decode(), self.global_step, content))

    def report(self, text: str) -> None:
        self._log.write_event(self._state, text)

    def scale_learning_rate(self, factor: float) -> tuple[float, float]:
        if not (math.isfinite(factor) and factor > 0):
            raise ValueError(f"scale_learning_rate takes a factor above 0, not {factor}")
        self._require_rate_is_ours()
        old, new = self.stats.decay_learning_rate(float(factor))
        if new != old:
            self._log.write_rate_change(self._state, old, new)
        return old, new

    def set_learning_rate(self, rate: float) -> None:
        if not (math.isfinite(rate) and rate >= 0):
            raise ValueError(f"set_learning_rate takes a rate of 0 or more, not {rate}")
        self._require_rate_is_ours()
        old, self.stats.learning_rate = self.learning_rate, float(rate)
        if self.learning_rate != old:
            self._log.write_rate_change(self._state, old, self.learning_rate)

    def warn(self, message: str) -> None:
        self._log.reporter.warn(message)

    def warn_inexact(self, cause: str) -> None:
        self._log.warn_inexact(cause)

    def request_stop(self, reason: str, *, target_reached: bool = False) -> None:
        progress = self._state.progress
        if target_reached and progress.steps_to_target is None:
            progress.seconds_to_target, progress.steps_to_target = self.seconds, self.global_step
        if progress.stop is None:
            progress.stop = Stop("stopped", str(reason), self._state.acting_hook)

    def request_checkpoint(self) -> None:
        self._state.progress.wanted_save = "regular"

    def _require_rate_is_ours(self) -> None:
        if not self.controls_rate:
            raise RunnerError(
                f"The hook {self._state.acting_hook} can't change the learning rate: the model was compiled with a "
                "schedule, or with several optimizers. Compile it with one optimizer and a number for its rate."
            )
