"""Checks the rule behind `compile: auto` and `onednn: auto`, by timing the other choices on several kinds of model."""

import json
import tempfile
from pathlib import Path

from measuring import RUNNER, print_table, run, step_microseconds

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
        "training": {"epochs": 4, "validate_every_steps": EPOCH_STEPS},
    }
    (folder / "config.yaml").write_text(json.dumps(config))
    cells = []
    for choice, overrides in (CHOICES | {"auto": ["training.steps=1"]}).items():
        with tempfile.TemporaryDirectory() as run_dir:
            run([RUNNER, "train", "config.yaml", *overrides, "--run-dir", run_dir], folder)
            stats = runner.load_run(run_dir).stats
        ends = [row["seconds"] for row in stats["history"]]
        chosen = stats["config"]["training"]["compile"]
        cells.append(chosen if choice == "auto" else f"{step_microseconds(ends, EPOCH_STEPS):,.0f}")
    return [model.replace("_", ", "), *cells]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        print_table([["µs a step", *CHOICES, "`auto` takes"], *(measure(model, Path(name)) for model in MODELS)])
