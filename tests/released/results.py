"""What the command gives for a fixture in the current folder. The writer records it, and the tests compare with it."""

import csv
import io
import json
from pathlib import Path

import numpy as np

import runner
from tests.helpers import cli, cli_process, timeless
from tests.released import script

FIXTURES = Path(__file__).parent
_OUTCOME = (
    *("status", "stopped_by", "step", "epochs_completed", "learning_rate", "monitor", "best", "best_training_loss"),
    *("test", "test_step", "rows", "parameters", "workers"),
)


def output(*arguments):
    result = cli(*arguments)
    assert result.exit_code == 0, result.output
    return result.stdout


def json_output(*arguments):
    return json.loads(output(*arguments, "--json"))


def opened():
    return {"stats": json_output("stats", "run"), "compare": json_output("compare", "run")}


def used(run):
    """Return the scores and predictions of the best and the last checkpoint on the fixture's new rows."""
    [new] = Path().glob("new*")
    return {
        "evaluate": json_output("evaluate", run, new),
        "predict": _cells(output("predict", run, new)),
        "predict_last": _cells(output("predict", run, new, "--checkpoint", "last")),
        "load_model": [float(np.abs(each).sum()) for each in runner.load_run(run).load_model().get_weights()],
    }


def resume_to_the_end():
    moved = [f"data.path={path}" for path in Path().glob("data*")]
    stats = json_output("stats", "run")
    if Path("run/source/script.json").exists():
        script.main()
    elif "folds" in stats:
        output("resume", "run", *moved, "--quiet", "--jobs", 1)
    elif stats.get("workers", 1) == 1:
        output("resume", "run", *moved, "--quiet")
    else:
        result = cli_process("resume", "run", *moved, "--quiet", "--processes", stats["workers"])
        assert result.returncode == 0, result.stderr


def outcome(run):
    """Return how a run ended, without its times and the wording of its messages."""
    stats = json_output("stats", run)
    return {name: stats[name] for name in _OUTCOME} | {
        "history": timeless(stats["history"]),
        "training_log": timeless(stats["training_log"]),
        "event_steps": [event["step"] for event in stats["events"]],
        "evaluate": json_output("evaluate", run, *(Path().glob("new*") if stats["test"] is None else ())),
    }


def sweep_outcome(sweep="run"):
    stats = json_output("stats", sweep)
    kept = {name: stats[name] for name in ("status", "total", "finished")}
    return kept | {"best": stats["best"]["number"], "trials": timeless(stats["trials"])}


def bits(run):
    """Return the hash of a run's weights, and all that must be the same for another run to reach it."""
    stats = runner.load_run(run).stats
    launch = [stats["provenance"], *stats["resumes"]][-1]
    libraries = {name: launch["versions"][name] for name in ("tensorflow", "keras", "numpy")}
    hardware = {name: launch["hardware"][name] for name in ("processor", "instruction_sets", "system", "accelerators")}
    settings = {name: stats["config"]["training"][name] for name in ("threads", "onednn")}
    return {"weights_sha256": stats["weights_sha256"], "platform": libraries | hardware | settings}


def _cells(text):
    header, *rows = csv.reader(io.StringIO(text))
    return [header, *([_number_or_text(cell) for cell in row] for row in rows)]


def _number_or_text(cell):
    try:
        return float(cell)
    except ValueError:
        return cell
