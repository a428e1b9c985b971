"""Starting or resuming a run.

A run has members, each an ordinary run with one model. A plain run is its own only member, and trains right here. The
members of any other lie in its folder, and are trained as jobs (folds) or by its script (stages).
"""

from contextlib import suppress
from pathlib import Path

from runner.config.blend import Network, check_blend
from runner.config.document import Document
from runner.config.sections import check_cross_validation
from runner.errors import UsageError
from runner.hooks.mlflow.delivery import catch_up
from runner.hooks.mlflow.outbox import Outbox
from runner.results.blend import has_model
from runner.rundir.folder import DamagedRecordError, RunFolder
from runner.runs import blends, folds, scripts, without_model
from runner.training import start
from runner.training.launch import Launch
from runner.training.resume import resume as resuming
from runner.training.resume.origin import Request


def train(document: Document, run_dir: Path | None, launch: Launch) -> RunFolder:
    """Train a new run in `run_dir`, or in a fresh folder under runs/, and return that folder."""
    if run_dir:
        RunFolder(run_dir).require_unused()
    with document.placing_errors():
        if document.has("script"):
            folder = scripts.train(document, run_dir, _without_jobs(launch))
        elif (blend := check_blend(document)) and Network() not in blend:
            folder = without_model.train(document, run_dir, launch)
        elif (settings := check_cross_validation(document)) and settings.fold is None:
            folder = folds.train(document, settings.folds, run_dir, launch)
        else:
            return _finish_plain(start.train(document, run_dir, _without_jobs(launch)), 0, launch)
    catch_up(folder.path, launch.reporter.warn)
    return folder


def resume(folder: RunFolder, request: Request, launch: Launch) -> RunFolder:
    """Continue or fork a run, and return the folder that was trained in."""
    with suppress(DamagedRecordError):
        folder.read_record()  # before the lock, which would leave a file in a folder that holds no run
    if folder.runs_script():
        trained = scripts.resume(folder, request, _without_jobs(launch))
    elif (record := folder.read_backup()) and not has_model(record.config):
        trained = without_model.resume(folder, request, launch)
    elif folder.has_folds():
        trained = folds.resume(folder, request, launch)
        blends.finish(trained, launch)  # if it is damaged
    else:
        logged = 0 if request.into else Outbox(folder.path).size
        return _finish_plain(resuming.resume(folder, request, _without_jobs(launch)), logged, launch)
    catch_up(trained.path, launch.reporter.warn)
    return trained


def train_or_resume(document: Document, run_dir: Path, launch: Launch) -> RunFolder:
    """Start the run, or continue it if `run_dir` holds it, so that a scheduler can repeat one line until it is done."""
    request = (scripts if document.has("script") else start).continuation(document, run_dir, launch)
    return resume(RunFolder(run_dir), request, launch) if request else train(document, run_dir, launch)


def _finish_plain(folder: RunFolder, logged: int, launch: Launch) -> RunFolder:
    """Make its blend, and send MLflow what it lacks. If more than `logged` is there, the run's hook has just tried."""
    if blends.finish(folder, launch) or Outbox(folder.path).size == logged:
        catch_up(folder.path, launch.reporter.warn)
    return folder


def _without_jobs(launch: Launch) -> Launch:
    if flag := launch.jobs.given_flag:
        raise UsageError(f"{flag} doesn't apply to a single run. It is for folds, and for a sweep's trials.")
    return launch
