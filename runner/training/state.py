"""A run in progress: its state, as hooks see it and as checkpoints hold it."""

import math
from collections.abc import Mapping
from typing import Any

from runner.display.live.reporter import Reporter
from runner.errors import RunnerError
from runner.hooks.builtin.checkpoint import CheckpointPolicy
from runner.hooks.context import Context
from runner.rundir.checkpoints import Checkpoint
from runner.rundir.folder import RunFolder, RunRecord
from runner.rundir.training_stats import TrainingStats
from runner.training.changes import apply_changes
from runner.training.checkpointer import Saver
from runner.training.hook_runner import HookRunner
from runner.training.observations import Observations
from runner.training.progress import Progress, Stop
from runner.training.setup import Experiment

_NOT_FOR_LOGGING = ("kind", "epoch", "step", "seconds", "learning_rate")


class DivergedError(Exception):
    def __init__(self, what: str, step: int) -> None:
        super().__init__(f"{what} became non-finite at step {step}")
        self.step = step


class RunState(Context):
    def __init__(self, experiment: Experiment, folder: RunFolder, record: RunRecord, reporter: Reporter) -> None:
        config = experiment.config
        self.experiment, self.folder, self.record, self.reporter = experiment, folder, record, reporter
        self.engine, self.clock = experiment.engine, experiment.clock
        self.model, self.spec, self.run_dir = self.engine.model, experiment.data.spec, folder.path
        self.config, self.monitor = record.config, str(config.training.monitor)
        self.status, self.split = "running", "train"
        self.stats = TrainingStats(
            float(config.rate.learning_rate or 0),
            mode=config.training.mode or "min",
            min_learning_rate=config.rate.min_learning_rate,
            schedule=experiment.schedule,
        )
        self.progress = Progress(epoch_length=self.engine.feed.length)
        self.observations = Observations()
        self.hooks = HookRunner(experiment.hooks, self.engine, self.clock, self.warn_inexact)
        self.policy = self.hooks.find(CheckpointPolicy) or CheckpointPolicy()
        self.saver = Saver(folder, self.policy.keep)
        self.test: dict[str, float] = {}
        self.saved_at: tuple[int, str | None] | None = None
        self.saved_seconds = 0.0

    @property
    def epochs_completed(self) -> int:
        return self.progress.epochs_completed

    @property
    def seconds(self) -> float:
        return self.clock.seconds

    @property
    def metrics(self) -> Mapping[str, float]:
        progress = self.progress
        means = self.engine.training_metrics(progress.since_validation)
        return progress.latest | means | dict(self.fresh_metrics) | self.test

    @property
    def fresh_metrics(self) -> Mapping[str, float]:
        return (self.progress.row or {}) | self.progress.logged

    def log(self, name: str, value: float) -> None:
        if name in (*_NOT_FOR_LOGGING, *self.experiment.names.training, *self.experiment.names.validation):
            raise ValueError(f"context.log: the history already has {name!r}. Choose another name.")
        if self.split == "test":
            self.test[f"test_{name.removeprefix('val_').removeprefix('test_')}"] = float(value)
        else:
            self.progress.logged[str(name)] = float(value)

    def report(self, text: str) -> None:
        self.reporter.event(self.global_step, text)
        self.write("event", {"step": self.global_step, "hook": self.hooks.acting, "text": text})

    def scale_learning_rate(self, factor: float) -> tuple[float, float]:
        if not (math.isfinite(factor) and factor > 0):
            raise ValueError(f"scale_learning_rate takes a factor above 0, not {factor}")
        old, new = self.stats.decay_learning_rate(float(factor))
        if new != old:
            self.report(f"learning rate {old:.3g} → {new:.3g}")
        return old, new

    def request_stop(self, reason: str, *, target_reached: bool = False) -> None:
        progress = self.progress
        if target_reached and progress.steps_to_target is None:
            progress.seconds_to_target, progress.steps_to_target = self.seconds, self.global_step
        if progress.stop is None:
            progress.stop = Stop("stopped", str(reason), self.hooks.acting)

    def request_checkpoint(self) -> None:
        self.progress.wanted_save = "regular"

    def write(self, kind: str, record: dict[str, Any]) -> None:
        self.folder.log.append(kind, record)
        self.hooks.call("after_record", self, kind, record)

    def warn_inexact(self, cause: str) -> None:
        if cause not in self.record.inexact:
            self.record.inexact.append(cause)
            self.folder.write_record(self.record)
        self.reporter.warn(f"A resume of this run won't be bit-exact. {cause}")

    def deliver_observations(self) -> None:
        if values := self.observations.take():
            self.hooks.call("observe", self, values)

    def save(self, transient: bool) -> None:
        """A transient checkpoint is one that an uninterrupted run might not have, so the next other one replaces it."""
        progress, step = self.progress, self.global_step
        if transient and self.saved_at == (step, progress.stage):
            return
        with self.clock.spending("checkpoints"):
            arrays = self.engine.read_variables()
            if not self.engine.variables.weights_are_finite(arrays):
                raise DivergedError("a weight", step)
            outdated = [] if transient else [each for each in progress.transient_steps if each != step]
            progress.transient_steps = [*progress.transient_steps[-self.policy.keep :], step] if transient else []
            if not transient:
                if progress.wanted_save == "regular":
                    progress.fallback_steps = [step, *progress.best_steps()]
                progress.wanted_save = None
            progress.seconds = self.saved_seconds = self.seconds
            state = self._to_json() | {"outdated": outdated}
            self.saver.save(Checkpoint(step, state, arrays | self.observations.to_arrays()), self.stats)
            self.saved_at = (step, progress.stage)

    def restore(self, checkpoint: Checkpoint) -> None:
        state = checkpoint.state
        self.engine.write_variables(checkpoint.arrays)
        self.stats.__setstate__(state["stats"])
        self.stats.peak_rate = state["peak_rate"]
        self.progress = Progress.from_json(state["progress"])
        self.observations.load(checkpoint.arrays)
        if self.folder.log.length() < state["log_length"]:
            self.reporter.warn(f"{self.folder.log.path} has lost lines, so the history will have a gap.")
        self.folder.log.cut_back(state["log_length"])
        unchanged = self.hooks.restore(state["hooks"])
        self.clock.start_at(self.progress.seconds)
        self.saved_at, self.saved_seconds = (checkpoint.step, self.progress.stage), self.progress.seconds
        changed = len(unchanged) != len(self.hooks.hooks) or len(unchanged) != len(state["hooks"])
        if changed and (values := self.observations.take()):  # the steps to come may have other values
            self.hooks.call("observe", self, values, where=lambda hook: any(hook is each for each in unchanged))
        apply_changes(self.record.changes, self.experiment.config, self.stats, self.progress)

    def load_checkpoint(self, step: int) -> Checkpoint | None:
        self.saver.wait()
        try:
            return self.folder.checkpoints.load(step)
        except RunnerError as error:
            self.reporter.warn(str(error))
            return None

    def _to_json(self) -> dict[str, Any]:
        return {
            "stats": self.stats.__getstate__(),
            "peak_rate": self.stats.peak_rate,
            "progress": self.progress.to_json(),
            "hooks": self.hooks.states(),
            "log_length": self.folder.log.length(),
            "averages": self.engine.variables.average_positions(),
            "config": self.record.config,
        }
