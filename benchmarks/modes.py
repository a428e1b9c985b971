"""Checks the rule behind `compile: auto` and `onednn: auto`, by timing the other choices on several kinds of model."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from measuring import RUNNER, print_table, step_microseconds

import runner

MODELS = ("dense", "dense_wide", "convolutional", "recurrent", "attention", "embedding", "embedding_sgd")
EPOCH_STEPS = 200
CHOICES = {
    "graph": ["training.compile=graph"],
    "graph, no oneDNN": ["training.compile=graph", "training.onednn=false"],
    "XLA": ["training.compile=xla"],
}


def measure(model: str, folder: Path) -> list[str]:
    config = {
        "plugins": [str(Path(__file__).absolute().with_name("mode_models.py"))],
        "data": {"name": "tokens", "rows": 32 * EPOCH_STEPS},
        "model": model.removesuffix("_sgd"),
        "optimizer": "sgd" if model.endswith("_sgd") else "adam",
        "training": {"epochs": 3, "validate_every_steps": EPOCH_STEPS},
    }
    (folder / "config.yaml").write_text(json.dumps(config))
    chosen = train(folder, ["training.steps=1"])["config"]["training"]["compile"]
    runs = (train(folder, overrides) for overrides in CHOICES.values())
    times = ([row["seconds"] for row in stats["history"]] if stats else [] for stats in runs)
    cells = (f"{step_microseconds(ends, EPOCH_STEPS):,.0f}" if ends else "can't compile" for ends in times)
    return [model, *cells, chosen]


def train(folder: Path, overrides: list[str]) -> dict[str, Any]:
    """Empty if XLA refuses the model."""
    with tempfile.TemporaryDirectory() as run_dir:
        command = [RUNNER, "train", "config.yaml", *overrides, "--run-dir", run_dir]
        errors = subprocess.run(command, cwd=folder, capture_output=True, text=True).stderr
        return {} if "XLA can't compile" in errors else runner.load_run(run_dir).stats


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        print_table([["µs a step", *CHOICES, "`auto` takes"], *(measure(model, Path(name)) for model in MODELS)])
