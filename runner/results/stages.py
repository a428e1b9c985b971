"""The summary of a script's run: that of its last stage, with the script's flags and its own numbers."""

import json
from contextlib import suppress

from runner.aliases import JsonObject
from runner.config.values import flatten, show
from runner.rundir.folder import RunFolder

_OF_EACH = ("status", "step", "epochs_completed", "seconds", "monitor", "best", "weights_sha256", "history")
_OF_THE_RUN = ("name", "tags", "status", "stop_reason", "stopped_by", "resumes", "parent", "command")
_UNBEGUN: JsonObject = {  # a stage's sections, for a script that has yet to come to one
    "data": {"name": "script"},
    "model": {"name": "script", "kind": "not yet built", "optimizer": "no optimizer", "schedule": ""},
    "optimizer": {"name": "compiled", "learning_rate": 0.0, "schedule": {"name": "constant"}},
    "training": {"epochs": None, "steps": None, "batch_size": None, "compile": "auto", "dtype_policy": "float32"},
}
_MAIN_SETTINGS = ("units", "filters", "output_dim", "rate")


def read_results(folder: RunFolder) -> JsonObject:
    """Return the `flags` in force, the `logged` numbers, and the last `test`."""
    results: JsonObject = {"flags": {}, "logged": {}, "test": None}
    with suppress(FileNotFoundError, ValueError, TypeError):
        results |= json.loads(folder.results_file.read_bytes())
    return results


def combine(own: JsonObject, stages: dict[str, JsonObject], folder: RunFolder) -> JsonObject:
    """Return the summary of a run, given what its own record says and each stage's summary by its relative path."""
    path, last = [*stages.items()][-1] if stages else (".", own)
    results = read_results(folder)
    summary = last | results | {"test": results["test"] or last["test"]}
    summary["stages"] = [{"path": at} | {key: each[key] for key in _OF_EACH} for at, each in stages.items()]
    summary["inexact"] = [*dict.fromkeys(cause for each in stages.values() for cause in each["inexact"])]
    summary["checkpoints"] = [
        each | {"path": f"{path}/{each['path']}".removeprefix("./")} for each in last["checkpoints"]
    ]
    if not folder.runs_script():
        return summary
    config = own["config"] | {"flags": results["flags"] or own["config"]["flags"]}
    if stages:
        config = last["config"] | {key: config[key] for key in ("name", "script", "args", "flags", "plugins")}
    else:
        config = _UNBEGUN | config | {"training": _UNBEGUN["training"] | config["training"]}
    facts = {key: last["provenance"][key] for key in ("hardware", "data_fingerprint")}
    return (
        summary | {key: own[key] for key in _OF_THE_RUN} | {"config": config, "provenance": own["provenance"] | facts}
    )


def described_settings(folder: RunFolder) -> JsonObject:
    """Return the last stage's layers and its `compile` settings by dotted key, for a comparison."""
    described = json.loads(folder.stages()[-1].script_file.read_bytes())
    layers = {key: each for key, each in described.items() if key.startswith("layer ")}
    brief = [
        f"{each['class']}({', '.join(show(each[key]) for key in _MAIN_SETTINGS if key in each)})".removesuffix("()")
        for each in layers.values()
    ]
    details = {
        f"model.{key.replace(' ', '_')}": {"name": each["class"]}
        | {name: value for name, value in each.items() if name not in ("class", *_MAIN_SETTINGS)}
        for key, each in layers.items()
    }
    compiled = {
        key: {"name": each["class"]} | each if isinstance(each, dict) and "class" in each else each
        for key, each in described["compile"].items()
    }
    found = flatten(details | {"compile": compiled, "model.code": described["model"].get("code")})
    known = ("compile.optimizer.learning_rate", "compile.optimizer.class")
    return {"model.layers": " ".join(brief)} | {key: each for key, each in found.items() if key not in known}
