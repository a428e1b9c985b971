"""Training one run of a trial, in a worker."""

import gc
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from runner.config import yaml_io
from runner.config.compose import Composed
from runner.config.document import Document
from runner.data.spec import LoadContext
from runner.results.summary import Summary, summarize
from runner.results.sweep_summary import metric_at_best
from runner.rundir.atomic import is_disk_full
from runner.rundir.folder import RunFolder
from runner.sweep import runs
from runner.sweep.executor.base import TaskContext
from runner.sweep.executor.messages import describe
from runner.sweep.pruning import Pruning, was_pruned
from runner.training.launch import Launch
from runner.training.resume.origin import Request


@dataclass(frozen=True)
class Outcome:
    """How one run of a trial ended, with the objective's `value` if it has one."""

    status: str  # completed, pruned, diverged, failed or paused
    reason: str | None = None
    value: float | None = None
    steps: int = 0
    seconds: float = 0.0


@dataclass(frozen=True)
class TrainRun:
    """The task that starts the run in `folder`, continues it or, if it has ended, only reads its result."""

    document: Document
    folder: RunFolder
    objective: str
    prune: bool
    command: list[str]
    data: LoadContext
    trains: ClassVar[bool] = True

    @property
    def run_folder(self) -> Path:
        """Where it trains."""
        return self.folder.path

    def __call__(self, context: TaskContext) -> Outcome:
        hooks = [Pruning(self.objective, context.should_prune)] if self.prune else []
        launch = Launch(context, self.command, context.pause, hooks, supervised=True, data=self.data)
        try:
            if self.folder.holds_run():
                runs.resume(self.folder, Request(), launch)
            else:
                runs.train(Composed(self.document), (), self.folder.path, launch)
            return self._outcome(summarize(self.folder))
        except Exception as error:
            if is_disk_full(error):  # no fault of this trial, and the same for all that follow
                raise
            context.show_traceback()
            return Outcome("failed", describe(error))
        finally:
            gc.collect()  # a model is full of cycles, and its tensors are too few objects to set off a collection

    def _outcome(self, summary: Summary) -> Outcome:
        status = "completed" if summary["status"] == "stopped" else summary["status"]
        if was_pruned(summary["stopped_by"]):
            status = "pruned"
            self._end_config_at(summary["step"])
        is_to_target = self.objective.endswith("_to_target")
        value = summary[self.objective] if is_to_target else metric_at_best(summary, self.objective)
        reason = None if status == "completed" else summary["stop_reason"]
        if status == "completed" and value is None and not is_to_target:
            status, reason = "failed", f"the run's best checkpoint has no finite {self.objective}"
        return Outcome(status, reason, None if status == "diverged" else value, summary["step"], summary["seconds"])

    def _end_config_at(self, step: int) -> None:
        """Set `training.steps` in a pruned run's config.yaml, so that training from that file stops there too."""
        config = self.folder.read_record().config
        config["training"]["steps"] = step
        header = "# Every setting of this run. It was pruned, so `steps` ends it where its sweep did.\n"
        self.folder.write_file(self.folder.config_file, (header + yaml_io.dump(config)).encode())
