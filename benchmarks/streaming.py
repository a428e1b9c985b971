"""Time and memory of one epoch on data that streams from disk, at one size and at ten times that. Linux only.

Usage: python benchmarks/streaming.py    (writes up to 3.3 GB to a temporary folder)

Memory is the process's own (RssAnon), without the pages of mapped files, which the kernel takes back at will.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

FEATURES = 2048
SIDE = 96


def make_arrays(folder: Path, rows: int) -> tuple[str, int]:
    generator = np.random.default_rng(0)
    x = np.lib.format.open_memmap(folder / "x_train.npy", "w+", np.float32, (rows, FEATURES))
    for start in range(0, rows, 10_000):
        x[start : start + 10_000] = generator.random((10_000, FEATURES), np.float32)
    np.save(folder / "y_train.npy", generator.integers(2, size=rows))
    return "{name: arrays, path: data}", x.nbytes


def make_images(folder: Path, rows: int) -> tuple[str, int]:
    generator = np.random.default_rng(0)
    for index in range(rows):
        (folder / str(index % 2)).mkdir(exist_ok=True)
        coarse = Image.fromarray(generator.integers(256, size=(8, 8, 3), dtype=np.uint8))
        coarse.resize((SIDE, SIDE)).save(folder / str(index % 2) / f"{index}.jpg")
    return "{name: image_folder, path: data}", rows * SIDE * SIDE * 3


def measure(make: Callable[[Path, int], tuple[str, int]], rows: int) -> str:
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        (home / "data").mkdir()
        data, size = make(home / "data", rows)
        config = (
            f"data: {data}\nmodel: {{name: mlp, units: 16}}\ntraining: {{epochs: 1, batch_size: 64, compile: graph}}"
        )
        (home / "config.yaml").write_text(config)
        runner = [sys.executable, "-m", "runner"]
        started, peak = time.perf_counter(), 0
        process = subprocess.Popen(
            [*runner, "train", "config.yaml", "--run-dir", "run", "-q"], cwd=home, stdout=subprocess.DEVNULL
        )
        while process.poll() is None:
            own = re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())
            peak = max(peak, int(own[1]) * 1024 if own else 0)
            time.sleep(0.02)
        whole = time.perf_counter() - started
        loop = json.loads(subprocess.check_output([*runner, "stats", "run", "--json"], cwd=home))["seconds"]
    return f"{rows:,} | {size / 1e6:,.0f} MB | {loop:.1f} s | {whole:.1f} s | {peak / 1e6:,.0f} MB"


if __name__ == "__main__":
    print("| source | rows | decoded size | loop | whole process | peak own memory |")
    print("| --- | --- | --- | --- | --- | --- |")
    for source, make, rows in (("`.npy` folder", make_arrays, 40_000), ("image folder", make_images, 5_000)):
        for factor in (1, 10):
            print(f"| {source} | {measure(make, rows * factor)} |", flush=True)
