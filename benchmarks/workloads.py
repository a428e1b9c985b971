"""The three jobs on Fashion-MNIST that the speed benchmarks share."""

import gzip
import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

FASHION = Path("/usr/share/datasets/fashion-mnist")  # from Debian's dataset-fashion-mnist


def dense(units: int, activation: str | None = "relu") -> dict[str, Any]:
    return {"name": "Dense", "units": units, "activation": activation}


def pooled_convolution(filters: int) -> list[dict[str, Any]]:
    return [{"name": "Conv2D", "filters": filters, "kernel_size": 3, "activation": "relu"}, {"name": "MaxPooling2D"}]


@dataclass(frozen=True)
class Workload:
    name: str
    shape: tuple[int, ...]
    layers: list[dict[str, Any]]
    batch_size: int
    epochs: int
    products: tuple[int, ...]  # multiply-adds for one example in each layer's forward pass
    rows: int = 54_000  # and a ninth as many for validation

    @property
    def epoch_steps(self) -> int:
        return -(-self.rows // self.batch_size)

    @property
    def epoch_operations(self) -> float:
        """The backward pass has two products for each forward one, but the first layer needs no input gradient."""
        training = 3 * sum(self.products) - self.products[0]
        return 2.0 * self.rows * (training + sum(self.products) / 9)

    def write(self, folder: Path, source: Path = FASHION) -> tuple[Path, Path]:
        """The data, and the job described twice: as a config, and for the peers."""
        folder.mkdir(parents=True, exist_ok=True)
        x = _read(source / "train-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)
        x = (x[:, 10:18, 10:18] if self.shape == (64,) else x).reshape(-1, *self.shape).astype("float32") / 255
        y = _read(source / "train-labels-idx1-ubyte.gz", 8).astype("int32")
        data, held = folder / "data.npz", -(self.rows // 9)
        np.savez(data, x_train=x[: self.rows], y_train=y[: self.rows], x_val=x[held:], y_val=y[held:])
        training = {"batch_size": self.batch_size, "epochs": self.epochs}
        config = {
            "data": {"name": "arrays", "path": str(data), "group_copies": False},  # the peers' very rows
            "model": {"name": "sequential", "layers": self.layers[:-1]},  # it adds the output layer itself
            "training": training,
        }
        (folder / "config.yaml").write_text(json.dumps(config))
        (folder / "job.json").write_text(json.dumps({"data": str(data), "layers": self.layers} | training))
        return folder / "config.yaml", folder / "job.json"


def _read(file: Path, header: int) -> Any:
    if not file.exists():
        sys.exit(f"There is no {file}. Install Debian's dataset-fashion-mnist, or name a folder with --data.")
    return np.frombuffer(gzip.decompress(file.read_bytes()), np.uint8, offset=header)


_OUTPUT = dense(10, None)
_CNN = [*pooled_convolution(32), *pooled_convolution(64), {"name": "Flatten"}, {"name": "Dropout", "rate": 0.3}]
WORKLOADS = {
    each.name: each
    for each in (
        Workload("tiny", (64,), [dense(64), {"name": "Dropout", "rate": 0.1}, _OUTPUT], 32, 10, (64 * 64, 640)),
        Workload("mlp", (784,), [*map(dense, (256, 128, 100)), _OUTPUT], 128, 10, (784 * 256, 256 * 128, 12800, 1000)),
        Workload("cnn", (28, 28, 1), [*_CNN, _OUTPUT], 128, 3, (26**2 * 9 * 32, 11**2 * 288 * 64, 16000)),
    )
}
