"""Peak memory of training, resuming and predicting with a large model, against the size of its checkpoint."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from measuring import RUNNER, print_table, run

CONFIG = """
data: digits
model: {{name: mlp, units: {units}}}
optimizer: adam
training: {{steps: 9, validate_every_steps: 3, batch_size: 64}}
hooks: {{checkpoint: {{every_steps: 3}}}}
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--units", type=int, nargs="+", default=[4096] * 4, help="the default has 50 million weights")
    units = parser.parse_args().units
    commands = {
        "train": ["train", "config.yaml", "--run-dir", "run"],
        # Its worst validation counts as the best, so the test has to load other weights than the last.
        "train, best not last": ["train", "config.yaml", "training.monitor=loss", "training.mode=max"],
        "resume": ["resume", "run", "training.steps=15"],
        "predict": ["predict", "run", "new.npy", "--output", "new.csv"],
    }
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "config.yaml").write_text(CONFIG.format(units=units))
        np.save(folder / "new.npy", np.zeros((10, 8, 8, 1), "float32"))
        peaks = {label: run([RUNNER, *arguments], folder).megabytes for label, arguments in commands.items()}
        size = max(file.stat().st_size for file in folder.glob("run/checkpoints/*/state.safetensors")) / 1e6
    rows = [[label, f"{peak:,.0f}", f"{peak / size:.1f}"] for label, peak in peaks.items()]
    print_table([["command", "peak MB", f"× the checkpoint of {size:,.0f} MB"], *rows])


if __name__ == "__main__":
    main()
