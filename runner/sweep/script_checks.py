"""Checking the sweep of a script before its first trial."""

from dataclasses import dataclass
from typing import ClassVar

from runner import runtime
from runner.aliases import Note
from runner.config.script import ScriptTraining, check_script
from runner.config.space import probes
from runner.config.sweep import TO_TARGET, Sweep
from runner.config.values import NO_MONITOR
from runner.errors import bad_setting, suggest
from runner.hooks.context import guessed_modes
from runner.jobs.executor import TaskContext
from runner.plugins.snapshot import Snapshot
from runner.runs.scripts import Rehearsal, rehearse
from runner.script import execution
from runner.script.flags import Flags
from runner.sweep.checks import MOST_PROBES, Findings, at_point
from runner.training.launch import Launch


def check_without_tensorflow(sweep: Sweep, code: Snapshot, note: Note) -> ScriptTraining:
    """Check a sample of the points, as far as that needn't run the script. Returns one's settings."""
    for point in probes(sweep.space, MOST_PROBES):
        with at_point(sweep, point) as document:
            config = check_script(document, code, note)
            execution.parse(config, Flags(config))
    return config.training


@dataclass(frozen=True)
class CheckScript:
    """The task that runs the script up to its first step, at one point."""

    sweep: Sweep
    code: Snapshot
    trains: ClassVar[bool] = False

    def __call__(self, context: TaskContext) -> Findings:
        point = next(probes(self.sweep.space, 1))
        found = rehearse(self.sweep.document_at(point), Launch(context, [], supervised=True))
        with self.sweep.document.placing_errors():
            objective, mode = self._objective(found)
        threads, checked = runtime.set_threads("auto"), {"point": point, "preprocessing": None}
        gpus, files = list(found.plan.gpus), self.sweep.document.files
        return Findings(objective, mode, threads, runtime.onednn_in_force(), gpus, checked, {}, self.code, files, {})

    def _objective(self, found: Rehearsal) -> tuple[str, str]:
        """A name that the first stage lacks may be one that the script logs, if its source has it."""
        settings, training, path = self.sweep.settings, found.plan.config["training"], ("sweep", "objective")
        objective, known = settings.objective or training["monitor"], (*found.names.validation, *found.names.training)
        if objective in TO_TARGET:
            return objective, "min"
        if objective == NO_MONITOR:
            raise bad_setting(path, "the runs have no monitor, so name the number that ranks the trials.")
        if objective not in known and objective.removeprefix("val_") not in execution.source_of(found.config):
            raise bad_setting(
                path, f"the script has no metric {objective!r}, and logs none. {suggest(objective, known)}"
            )
        modes = guessed_modes([objective]) | dict(found.names.modes) | {training["monitor"]: training["mode"]}
        if not (mode := settings.mode or modes.get(objective)):
            raise bad_setting(path, f"it is unknown whether a higher {objective} is better. Set sweep.mode.")
        return objective, mode
