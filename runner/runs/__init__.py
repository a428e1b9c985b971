"""Starting or resuming a run.

A run has members, each an ordinary run with one model. A plain run is its own only member, and trains right here. The
members of any other lie in its folder, and are trained as jobs (folds) or by its script (stages).
"""

from collections.abc import Sequence
from pathlib import Path

from runner.config.blend import Network, check_blend
from runner.config.compose import Composed, ConfigSource, compose, default_name
from runner.config.sections import check_cross_validation
from runner.errors import UsageError
from runner.hooks.mlflow.delivery import catch_up
from runner.hooks.mlflow.outbox import Outbox
from runner.results.blend import has_model
from runner.rundir.folder import RunFolder
from runner.runs import blends, folds, scripts, without_model
from runner.training import start
from runner.training.launch import Launch
from runner.training.resume import resume as resuming
from runner.training.resume.origin import Request


def train(source: ConfigSource, overrides: Sequence[str], run_dir: Path | None, launch: Launch) -> RunFolder:
    """Train a new run in `run_dir`, or in a fresh folder under runs/, and return that folder."""
    config = Composed(compose(source, overrides), default_name(source))
    if config.document.has("script"):
        _refuse_jobs(launch)
        return _caught_up(scripts.train(config, run_dir, launch), launch)
    with config.document.placing_errors():
        settings, blend = check_cross_validation(config.document), check_blend(config.document)
    if blend and Network() not in blend:
        return without_model.train(config, run_dir, launch)
    if settings and settings.fold is None:
        return _caught_up(folds.train(config, settings.folds, run_dir, launch), launch)
    _refuse_jobs(launch)
    return blends.finish(start.train(config, (), run_dir, launch), launch)


def resume(folder: RunFolder, request: Request, launch: Launch) -> RunFolder:
    """Continue or fork a run, and return the folder that was trained in."""
    written = Outbox(folder.path).size
    if folder.has_folds():
        trained = folds.resume(folder, request, launch)
    elif (record := folder.read_backup()) and not has_model(record.config):
        return without_model.resume(folder, request, launch)
    else:
        _refuse_jobs(launch)
        trained = (scripts if folder.runs_script() else resuming).resume(folder, request, launch)
    if Outbox(trained.path).size == (written if trained is folder else 0):  # else its own hook has just sent it
        catch_up(trained.path, launch.reporter.warn)
    return blends.finish(trained, launch)


def train_or_resume(source: ConfigSource, overrides: Sequence[str], run_dir: Path, launch: Launch) -> RunFolder:
    """Start the run, or continue it if `run_dir` holds it, so that a scheduler can repeat one line until it is done."""
    config = Composed(compose(source, overrides), default_name(source))
    if config.document.has("script"):
        request = Request() if scripts.has_begun(config, run_dir, launch) else None
    else:
        request = start.continuation(config, (), run_dir, launch)
    return resume(RunFolder(run_dir), request, launch) if request else train(source, overrides, run_dir, launch)


def _caught_up(folder: RunFolder, launch: Launch) -> RunFolder:
    catch_up(folder.path, launch.reporter.warn)
    return folder


def _refuse_jobs(launch: Launch) -> None:
    if flag := launch.jobs.given_flag:
        raise UsageError(f"{flag} doesn't apply to a single run. It is for folds, and for a sweep's trials.")
