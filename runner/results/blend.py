"""What a blend adds to the summary of its run."""

import hashlib
import json
from contextlib import suppress

from runner.aliases import JsonObject
from runner.results.folds import was_pruned
from runner.rundir.folder import RunFolder
from runner.rundir.run_record import FINISHED


def has_model(config: JsonObject) -> bool:
    """Whether a stored config trains its model, which it doesn't if a blend leaves that out."""
    return not config.get("blend") or {"name": "model"} in config["blend"]


def fold_numbers(config: JsonObject) -> range:
    """Return the folds that a stored config trains. A single split counts as the fold 1."""
    settings = config.get("cross_validation")
    return range(1, 1 + (settings["folds"] if settings and not settings["fold"] else 1))


def stored_mean(folder: RunFolder) -> JsonObject:
    """Return the results of the folds' mean, or of the blend. Without them a run is paused, and a resume makes them."""
    with suppress(FileNotFoundError, ValueError):
        return dict(json.loads(folder.mean_file.read_bytes()))
    return {}


def made_for(summary: JsonObject) -> JsonObject:
    """Return what a blend's results hold for: these weights of the network, under the settings of this resume."""
    return {"weights_sha256": summary["weights_sha256"], "resumed": len(summary["resumes"])}


def is_due(summary: JsonObject) -> bool:
    """Whether the networks have finished, so that their blend is to be made. A pruned trial gets none."""
    return summary["status"] in FINISHED and not was_pruned(summary["stopped_by"])


def combine(summary: JsonObject, folder: RunFolder) -> JsonObject:
    """Return the summary with the blend's results in place of the network's."""
    mean, stamp, config = stored_mean(folder), made_for(summary), summary["config"]
    fitted = [folder.fitted_file(number).is_file() for number in fold_numbers(config)]
    summary = summary | {"blend": None, "blend_score": None, "test": None}
    if not has_model(config):
        summary |= {"step": sum(fitted), "monitor": "val_loss", "mode": "min"}
    if not is_due(summary):
        return summary
    if not (mean.get("made_for") == stamp and all(fitted) and folder.blend_file.is_file()):
        return summary | {"status": "paused", "stop_reason": None, "stopped_by": None}
    seconds = mean["blend_seconds"]
    return summary | {
        **{key: mean[key] for key in ("blend", "blend_score", "test", "calibration", "threshold", "held_out_rows")},
        "test_step": (summary["best"] or summary)["step"] if mean["test"] else None,
        "weights_sha256": hashlib.sha256(f"{summary['weights_sha256']} {mean['fitted_sha256']}".encode()).hexdigest(),
        "best": summary["best"] or {"value": mean["blend_score"]["val_loss"], "epoch": 0, "step": summary["step"]},
        "seconds": (summary["seconds"] or 0) + seconds,
        "time_spent": summary["time_spent"] | {"blending": seconds},
    }
