"""Finding and deleting the checkpoints of finished runs that nothing needs any more."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from runner.errors import RunnerError, UsageError
from runner.results.summary import summarize
from runner.results.sweep_summary import summarize_folder
from runner.rundir.checkpoints import needed_steps
from runner.rundir.folder import RunFolder
from runner.rundir.lock import is_held
from runner.rundir.run_record import FINISHED


@dataclass(frozen=True)
class Spare:
    """One run's checkpoints that can go."""

    run: RunFolder
    sizes: dict[int, int]  # in bytes, by step

    def delete(self) -> None:
        """Delete them under the run's lock, unless it has trained on or a checkpoint that stays is damaged."""
        run = self.run
        with run.locked():
            if run.read_record().status not in FINISHED or _spare_steps(run) != list(self.sizes):
                raise RunnerError("It has just been resumed.")
            for step in set(run.checkpoints.steps()) - set(self.sizes):
                run.checkpoints.load(step)  # a resume would fall back on an earlier one
            run.checkpoints.remove(self.sizes)


def runs_under(folder: Path) -> Iterator[RunFolder]:
    """Yield the runs at any depth that hold checkpoints, also folds and trials. Links are not followed."""
    if not folder.is_dir():
        raise UsageError(f"{folder} is not a folder.")
    for path, inside, _ in os.walk(folder):
        run = RunFolder(Path(path))
        if "checkpoints" in inside and run.holds_run():
            inside.clear()
            yield run
        inside.sort()


class SpareFinder:
    """Judges runs. It remembers which sweeps and cross-validations have finished, since each has many."""

    def __init__(self) -> None:
        self._is_over: dict[Path, bool] = {}

    def of(self, run: RunFolder) -> Spare | None:
        """Return what can go, or None if the run, or the sweep or cross-validation around it, is unfinished."""
        if summarize(run)["status"] not in FINISHED or is_held(run.path) or not all(map(self._over, run.parents())):
            return None
        files = {step: run.checkpoints.path(step).glob("*") for step in _spare_steps(run)}
        return Spare(run, {step: sum(file.stat().st_size for file in each) for step, each in files.items()})

    def _over(self, group: Path) -> bool:
        if group not in self._is_over:
            self._is_over[group] = summarize_folder(group)["status"] in FINISHED
        return self._is_over[group]


def _spare_steps(run: RunFolder) -> list[int]:
    """Return all steps but those of `last`, `best` and `best-train`, and of a recovery from divergence."""
    steps, state = run.checkpoints.steps(), run.checkpoints.newest_state()
    recovers = any(hook["name"] == "recover_divergence" for hook in run.read_record().config["hooks"].values())
    needed = needed_steps(state, recovers)
    return [step for step in steps[:-1] if step not in needed] if state else []
