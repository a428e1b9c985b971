"""Finishing a run that has a `blend`, once its networks are trained. If the blend has none, that is the whole run."""

import time
from contextlib import closing

from runner.jobs.executor import Executor
from runner.jobs.inline import InlineExecutor
from runner.results.blend import fold_numbers, has_model, is_due, made_for
from runner.results.summary import summarize, summarize_models
from runner.rundir.atomic import strict_json
from runner.rundir.folder import RunFolder
from runner.rundir.run_record import FINISHED
from runner.runs.blend_tasks import FitFold, WeighMembers
from runner.runs.scheduler import FoldQueue
from runner.training.launch import Launch


def finish(folder: RunFolder, launch: Launch) -> bool:
    """Make the blend in this process if the networks have finished and it is missing or damaged. Returns if it was."""
    if not folder.read_record().config.get("blend") or launch.pause.is_urgent():
        return False
    if not is_due(summarize_models(folder)) or is_whole(folder):
        return False
    with folder.locked(), launch.pause.catching_signals():
        return blend_here(folder, launch)


def is_whole(folder: RunFolder) -> bool:
    """Whether the blend has been made for the run as it stands, and all its files can be read."""
    from runner.blending.weights import BlendWeights

    has_weights = BlendWeights.read(folder.blend_file) is not None
    return has_weights and summarize(folder)["status"] in FINISHED and not _lacking(folder)


def blend_here(folder: RunFolder, launch: Launch) -> bool:
    """Call `blend` without other processes."""
    with closing(InlineExecutor(launch.reporter, launch.pause)) as executor:
        return blend(folder, executor, launch)


def blend(folder: RunFolder, executor: Executor, launch: Launch) -> bool:
    """Fit what is lacking, weigh the members, and return whether that has ended. The caller holds the lock."""
    started, config, lacking = time.monotonic(), folder.read_record().config, _lacking(folder)
    due = lacking
    if not has_model(config):  # then each fold counts as a step
        launch.require_pause_ahead(len(fold_numbers(config)) - len(lacking))
        due = [number for number in lacking if number <= (launch.pause.at_step or number)]
    if _fit(folder, due, executor, launch) < len(lacking) or launch.pause.is_urgent():
        return False
    launch.reporter.stage("Weighing the blend's members")
    results = executor.call(WeighMembers(_unguarded(folder)), "weighing the blend's members", launch.pause.is_urgent)
    if results is not None:
        results |= {
            "made_for": made_for(summarize_models(folder)),
            "blend_seconds": round(time.monotonic() - started, 3),
        }
        folder.write_file(folder.mean_file, strict_json(results, indent=2).encode())
    return results is not None


def _unguarded(folder: RunFolder) -> RunFolder:
    """Return the folder for a task. Only the process that holds the lock can watch it."""
    return RunFolder(folder.path, folder.shown)


def _lacking(folder: RunFolder) -> list[int]:
    from runner.blending.fold import FittedFold

    numbers = fold_numbers(folder.read_record().config)
    return [number for number in numbers if FittedFold.read(folder.fitted_file(number)) is None]


def _fit(folder: RunFolder, numbers: list[int], executor: Executor, launch: Launch) -> int:
    """Return how many of these folds were fitted."""
    config = folder.read_record().config
    names = " and ".join(entry["name"] for entry in config["blend"] if entry["name"] != "model")

    def task(number: int) -> FitFold:
        launch.reporter.stage(f"Fitting {names}, {number} of {len(fold_numbers(config))}")
        return FitFold(_unguarded(folder), number, None if has_model(config) else launch.jobs.count, launch.data)

    return sum(FoldQueue(folder, executor, launch, task).run(numbers).values())
