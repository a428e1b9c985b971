"""A step's time on this machine's GPU, with and without determinism, beside its CPU. It makes its own pictures."""

import sys
import tempfile
from pathlib import Path

import numpy as np
from measuring import RUNNER, print_table, run, step_microseconds

import runner

CONFIG = """
data: {name: arrays, path: pictures.npz, validation_fraction: 0.1, test_fraction: 0}
model: {name: resnet, blocks: 1}
training: {epochs: 4, batch_size: 128}
"""
WAYS = {
    "GPU": ([], {}),
    "GPU, deterministic: false": (["training.deterministic=false"], {}),
    "CPU": ([], {"CUDA_VISIBLE_DEVICES": "-1"}),
}


def main() -> None:
    rows = [["device", "ms a step"]]
    with tempfile.TemporaryDirectory() as name:
        folder, generator = Path(name), np.random.default_rng(0)
        x, y = generator.integers(256, size=(4096, 32, 32, 3), dtype="uint8"), generator.integers(10, size=4096)
        np.savez(folder / "pictures.npz", x_train=x, y_train=y)
        (folder / "config.yaml").write_text(CONFIG)
        for number, (label, (overrides, environment)) in enumerate(WAYS.items()):
            run([RUNNER, "train", "config.yaml", *overrides, "--run-dir", str(number)], folder, environment)
            stats = runner.load_run(folder / str(number)).stats
            if label != "CPU" and not stats["provenance"]["hardware"]["accelerators"]:
                sys.exit("TensorFlow finds no GPU.")
            seconds = [row["seconds"] for row in stats["history"]]
            rows.append([label, f"{step_microseconds(seconds, stats['history'][0]['step']) / 1000:.1f}"])
    print_table(rows)


if __name__ == "__main__":
    main()
