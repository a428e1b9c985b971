"""Training one run of a trial in a worker, and stopping it if it is behind the others."""

import gc
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from runner import runs
from runner.aliases import JsonObject
from runner.config import yaml_io
from runner.config.document import Document
from runner.data.spec import LoadContext
from runner.hooks.base import Cadence, Hook
from runner.hooks.context import Context
from runner.jobs.executor import ShouldPrune, TaskContext
from runner.jobs.worker import describe
from runner.results.folds import was_pruned
from runner.results.summary import Summary, summarize
from runner.results.sweep_summary import metric_at_best
from runner.rundir.atomic import is_disk_full
from runner.rundir.folder import RunFolder
from runner.training.launch import Launch
from runner.training.resume.origin import Request


class Pruning(Hook):
    """Reports `objective` at each validation, and stops the run if `should_prune` says so.

    Trials are compared by the number of their validations, which doesn't depend on the batch size as steps do.
    """

    cadence = Cadence("validation")

    def __init__(self, objective: str, should_prune: ShouldPrune) -> None:
        self.objective = objective
        self.should_prune = should_prune
        self.validations = 0

    def trigger(self, context: Context) -> None:
        if (context.config.get("cross_validation") or {}).get("fold", 1) != 1:
            return  # once its first fold has passed, a trial needs the others in full
        self.validations += 1
        value = context.fresh_metrics.get(self.objective)
        if value is not None and self.should_prune(self.validations, value) and not _is_at_limit(context):
            context.request_stop(f"pruned: {self.objective} was behind the median at validation {self.validations}")

    def state_dict(self) -> JsonObject:
        return {"validations": self.validations}

    def load_state_dict(self, state: JsonObject) -> None:
        self.validations = state["validations"]


def _is_at_limit(context: Context) -> bool:
    training = context.config["training"]
    return bool(training["epochs"] == context.epochs_completed or training["steps"] == context.global_step)


@dataclass(frozen=True)
class RunResult:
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

    def __call__(self, context: TaskContext) -> RunResult:
        hooks = [Pruning(self.objective, context.should_prune)] if self.prune else []
        launch = Launch(context, self.command, context.pause, hooks, supervised=True, data=self.data)
        try:
            if self.folder.holds_run():
                runs.resume(self.folder, Request(), launch)
            else:
                runs.train(self.document, self.folder.path, launch)
            return self._outcome(summarize(self.folder))
        except Exception as error:
            if is_disk_full(error):  # no fault of this trial, and the same for all that follow
                raise
            context.show_traceback()
            return RunResult("failed", describe(error))
        finally:
            gc.collect()  # a model is full of cycles, and its tensors are too few objects to set off a collection

    def _outcome(self, summary: Summary) -> RunResult:
        status = "completed" if summary["status"] == "stopped" else summary["status"]
        if was_pruned(summary["stopped_by"]):
            status = "pruned"
            self._end_config_at(summary["step"])
        is_to_target = self.objective.endswith("_to_target")
        value = summary[self.objective] if is_to_target else metric_at_best(summary, self.objective)
        reason = None if status == "completed" else summary["stop_reason"]
        if status == "completed" and value is None and not is_to_target:
            status, reason = "failed", f"the run's best checkpoint has no finite {self.objective}"
        return RunResult(status, reason, None if status == "diverged" else value, summary["step"], summary["seconds"])

    def _end_config_at(self, step: int) -> None:
        """Set `training.steps` in a pruned run's config.yaml, so that training from that file stops there too."""
        config = self.folder.read_record().config
        if self.folder.runs_script():  # which says itself how long it trains
            return
        config["training"]["steps"] = step
        header = "# Every setting of this run. It was pruned, so `steps` ends it where its sweep did.\n"
        self.folder.write_file(self.folder.config_file, (header + yaml_io.dump(config)).encode())
