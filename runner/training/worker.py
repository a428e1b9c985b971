"""The entry points of a worker that isn't the chief. It builds the same experiment, and then only follows."""

from pathlib import Path

from runner.config.document import Document
from runner.rundir.folder import RunFolder
from runner.training.launch import Launch
from runner.training.resume.origin import Request, read_origin
from runner.training.resume.resume import has_work, resumed_experiment
from runner.training.setup import Experiment
from runner.training.start import continuation, new_experiment


def follow_train(document: Document, run_dir: Path | None, or_resume: bool, launch: Launch) -> None:
    """Take part in `runner train`."""
    if or_resume and run_dir and (request := continuation(document, run_dir, launch)):
        follow_resume(RunFolder(run_dir), request, launch)
        return
    with new_experiment(document, run_dir, launch) as (_, _, experiment):
        _follow(experiment, launch)


def follow_resume(folder: RunFolder, request: Request, launch: Launch) -> None:
    """Take part in `runner resume`. The folder is only read."""
    origin = read_origin(folder, request, launch)
    if request.into is not None or has_work(origin, request.overrides, launch):
        with resumed_experiment(origin, request.overrides, launch) as experiment:
            _follow(experiment, launch)


def _follow(experiment: Experiment, launch: Launch) -> None:
    from runner.distributed.chief import serve

    with launch.pause.catching_signals():  # the heartbeat passes a signal on to the chief
        serve(launch.cluster, experiment.engine)
