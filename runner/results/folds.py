"""The summary of a cross-validation: that of an ordinary run, with means over the folds."""

import hashlib
import itertools
import statistics
from collections import Counter
from collections.abc import Sequence

from runner.aliases import JsonObject
from runner.rundir.run_record import FINISHED, FROM_PYTHON

_PRUNER = f"{FROM_PYTHON}Pruning"
_POSITION = ("epoch", "step")


def was_pruned(stopped_by: str | None) -> bool:
    """Return whether the hook of this label is the one by which a sweep stops a trial that is behind."""
    return (stopped_by or "").startswith(_PRUNER)


def mean_and_spread(values: Sequence[float | None]) -> tuple[float | None, float | None]:
    """Return the mean and the sample standard deviation of the `values` that aren't None.

    Each is None if there are too few values for it.
    """
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None, statistics.stdev(known) if len(known) > 1 else None


def best_row(summary: JsonObject) -> JsonObject:
    """Return the row of a run's history at its best checkpoint, or an empty one. Without a best, the last counts."""
    if summary["best"] is None:
        return {name: value for row in summary["history"] for name, value in row.items()}
    return next((row for row in summary["history"] if row["step"] == summary["best"]["step"]), {})


def combined_digest(folds: Sequence[JsonObject | None]) -> str | None:
    """Return one SHA-256 for the weights of all the folds, or None if none has any."""
    digests = [fold and fold["weights_sha256"] for fold in folds]
    return hashlib.sha256(" ".join(map(str, digests)).encode()).hexdigest() if any(digests) else None


def combine(own: JsonObject, folds: dict[str, JsonObject | None], mean: JsonObject) -> JsonObject:
    """Return the summary of a cross-validation.

    Args:
        own: What the folder's own record says.
        folds: Each fold's summary by its relative path, or None if it has yet to begin.
        mean: The stored results of the folds' mean, which hold only for the weights that they name.
    """
    entries = [_entry(path, fold) for path, fold in folds.items()]
    summary: JsonObject = own | {"folds": entries, "cross_validation": _spreads(entries)}
    summary["parameters"] *= len(folds)
    begun = {path: fold for path, fold in folds.items() if fold}
    if begun:
        summary |= _means(list(begun.values())) | _lists(begun) | {"weights_sha256": combined_digest([*folds.values()])}
    if own["config"].get("blend") and all(fold and fold["status"] in FINISHED for fold in folds.values()):
        return summary  # the results are the blend's
    if own["status"] in FINISHED and mean.get("weights_sha256") == summary["weights_sha256"]:
        summary |= mean | {"test_step": (summary["best"] or summary)["step"] if mean["test"] else None}
    elif own["status"] in FINISHED:  # a fold has been resumed by itself since
        summary |= {"status": "paused", "stop_reason": None, "stopped_by": None}
    return summary


def _entry(path: str, fold: JsonObject | None) -> JsonObject:
    if fold is None:
        return {"path": path, "status": "waiting", "step": 0, "seconds": 0.0, "best": None}
    scores = {name: value for name, value in best_row(fold).items() if name.startswith("val_")}
    return {"path": path} | {key: fold[key] for key in ("status", "step", "seconds", "best")} | scores


def _spreads(entries: list[JsonObject]) -> JsonObject:
    names = dict.fromkeys(name for entry in entries for name in entry if name.startswith("val_"))
    pairs = {name: mean_and_spread([entry.get(name) for entry in entries]) for name in names}
    return {name: {"mean": mean, "std": std} for name, (mean, std) in pairs.items()}


def _means(folds: list[JsonObject]) -> JsonObject:
    """Return the position of the furthest fold, the sums of the times, and the means of the rest."""
    history = _mean_rows([fold["history"] for fold in folds])
    spent: Counter[str] = Counter()
    for fold in folds:
        spent.update(fold["time_spent"])
    reached = all(fold["steps_to_target"] is not None for fold in folds)
    return {
        **{key: max(fold[key] for fold in folds) for key in ("step", "epochs_completed")},
        **{key: _mean(folds, key) for key in ("learning_rate", "best_training_loss")},
        **{key: _mean(folds, key) if reached else None for key in ("seconds_to_target", "steps_to_target")},
        "seconds": sum(fold["seconds"] or 0 for fold in folds),
        "time_spent": {purpose: round(seconds, 3) for purpose, seconds in spent.items()},
        "best": _mean_best([fold["best"] for fold in folds if fold["best"]], history),
        "history": history,
        "training_log": _mean_rows([fold["training_log"] for fold in folds]),
    }


def _mean(rows: Sequence[JsonObject], key: str) -> float | None:
    return mean_and_spread([row.get(key) for row in rows])[0]


def _mean_rows(logs: list[list[JsonObject]]) -> list[JsonObject]:
    """Average the first rows of the logs, the second ones, and so on, each over the folds that got so far."""
    logs = sorted(logs, key=len, reverse=True)  # the longest gives the positions, so that they keep rising
    means = []
    for rows in ([*filter(None, each)] for each in itertools.zip_longest(*logs)):
        names = dict.fromkeys(name for row in rows for name in row)
        means.append({name: rows[0][name] if name in _POSITION else _mean(rows, name) for name in names})
    return means


def _mean_best(bests: list[JsonObject], history: list[JsonObject]) -> JsonObject | None:
    """Return the mean of the best values, at the row of the history that is nearest to their mean position."""
    if not bests:
        return None
    epoch, step = (statistics.fmean(best[key] for best in bests) for key in _POSITION)
    row = min(history or bests, key=lambda row: (abs(row["epoch"] - round(epoch)), abs(row["step"] - step)))
    return {"value": _mean(bests, "value"), "epoch": row["epoch"], "step": row["step"]}


def _lists(folds: dict[str, JsonObject]) -> JsonObject:
    """Return the folds' checkpoints and events, in the order of their steps, each with its fold's number."""
    lists: JsonObject = {"checkpoints": [], "events": [], "rate_changes": []}
    for (path, fold), key in itertools.product(folds.items(), lists):
        number = fold["config"]["cross_validation"]["fold"]
        for item in fold[key]:
            prefixes = {"path": f"{path}/", "text": f"fold {number}: "}
            named = {name: prefix + item[name] for name, prefix in prefixes.items() if name in item}
            lists[key].append(item | named | {"fold": number})
    inexact = dict.fromkeys(cause for fold in folds.values() for cause in fold["inexact"])
    return {key: sorted(items, key=lambda item: item["step"]) for key, items in lists.items()} | {"inexact": [*inexact]}
