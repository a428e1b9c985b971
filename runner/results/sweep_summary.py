"""The summary of a sweep that `runner stats` shows. It reads plain data only, and is safe while the sweep runs."""

from collections.abc import Sequence
from pathlib import Path

from runner.aliases import JsonObject
from runner.config.values import NO_MONITOR
from runner.errors import RunnerError
from runner.results.folds import best_row, mean_and_spread
from runner.results.summary import Summary, summarize
from runner.rundir.folder import RunFolder
from runner.rundir.sweep_folder import TRIAL_ENDS, SweepFolder, SweepRecord, Trial


def summarize_folder(path: Path) -> Summary:
    """Return the summary of the run or the sweep at `path`."""
    sweep = SweepFolder(path)
    return summarize_sweep(sweep) if sweep.holds_sweep() else summarize(RunFolder(path))


def is_sweep(summary: Summary) -> bool:
    """Return whether `summary` is that of a sweep rather than a run."""
    return "trials" in summary


def summarize_sweep(folder: SweepFolder) -> Summary:
    """Return the status, settings and ranked trials of the sweep in `folder`."""
    alive = folder.coordinator_states()  # first, as one writes its last trial before it exits
    record, trials = folder.read_record(), folder.read_trials()
    ranks = {trial.number: rank for rank, trial in enumerate(ranking(trials, record.mode), start=1)}
    rows = [_row(folder, record, trial, alive) | {"rank": ranks.get(trial.number)} for trial in trials]
    shown = ("method", "objective", "mode", "seeds", "prune", "total", "threads", "provenance")
    return {
        "name": record.name,
        "status": _status(record, trials, alive),
        **{name: getattr(record, name) for name in shown},
        "finished": sum(trial.status in TRIAL_ENDS for trial in trials),
        "best": next((row for row in rows if row["rank"] == 1), None),
        "trials": rows,
        "config": record.document["values"],
    }


def ranking(trials: Sequence[Trial], mode: str) -> list[Trial]:
    """Return the completed `trials`, best first: by how many seeds gave a value, then by the mean.

    `mode` is min or max. Pruned trials are left out, since their values come from unfinished runs.
    """
    sign = 1 if mode == "min" else -1
    ranked = (trial for trial in trials if trial.status == "completed" and trial.value is not None)
    return sorted(ranked, key=lambda trial: (trial.values.count(None), sign * (trial.value or 0), trial.number))


def metric_at_best(summary: Summary, metric: str) -> float | None:
    """Return the value of `metric` at the best checkpoint of a run, or None if its history has none."""
    if metric in summary.get("logged", {}):
        logged: float | None = summary["logged"][metric]
        return logged
    if summary.get("blend_score") and metric in ("val_loss", "val_calibrated_loss"):
        return float(summary["blend_score"]["val_loss"])
    has_best = summary["best"] or summary["monitor"] == NO_MONITOR
    means = {name: each["mean"] for name, each in summary.get("cross_validation", {}).items()}
    return (best_row(summary) | means).get(metric) if has_best else None


def _status(record: SweepRecord, trials: list[Trial], alive: dict[str, bool]) -> str:
    ends = [trial.status for trial in trials if trial.status in TRIAL_ENDS]
    if len(ends) >= record.total:
        return "completed" if "completed" in ends else "failed" if "failed" in ends else "diverged"
    return "running" if any(alive.values()) else "crashed" if alive else "paused"


def _row(folder: SweepFolder, record: SweepRecord, trial: Trial, alive: dict[str, bool]) -> JsonObject:
    runs = [run for run in folder.runs(trial.number, record.seeds) if run.holds_run()]
    row = {name: value for name, value in vars(trial).items() if name != "launch"}
    row |= {"spread": mean_and_spread(trial.values)[1], "paths": [_relative(run, folder) for run in runs]}
    if record.is_to_target:
        row["reached"] = len(trial.values) - trial.values.count(None)
    if trial.status == "running":
        row["status"] = {True: "running", False: "crashed", None: "paused"}[alive.get(trial.launch)]
        row |= _progress(runs, record)
    return row


def _relative(run: RunFolder, folder: SweepFolder) -> str:
    return run.path.relative_to(folder.path).as_posix()


def _progress(runs: list[RunFolder], record: SweepRecord) -> JsonObject:
    """Return the steps, seconds and best value so far of a trial that hasn't finished."""
    try:
        summaries = list(map(summarize, runs))
    except RunnerError:  # the sweep itself will record the damage
        return {}
    return {
        "steps": sum(summary["step"] for summary in summaries),
        "seconds": sum(summary["seconds"] or 0 for summary in summaries),
        "so_far": metric_at_best(summaries[-1], record.objective) if summaries else None,
    }
