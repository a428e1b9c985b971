"""A benchmark's job with PyTorch Lightning. Usage: lightning_fit.py JOB.json"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import lightning
import numpy as np
import torch
from torch import nn
from torch.utils.data import BatchSampler, DataLoader, RandomSampler, SequentialSampler, TensorDataset

job = json.loads(Path(sys.argv[1]).read_text())
data = dict(np.load(job["data"]))
ends: list[float] = []


def modules(layer: dict[str, Any]) -> list[nn.Module]:
    makers = {
        "Dense": lambda: nn.LazyLinear(layer["units"]),
        "Conv2D": lambda: nn.LazyConv2d(layer["filters"], layer["kernel_size"]),
        "MaxPooling2D": lambda: nn.MaxPool2d(2),
        "Dropout": lambda: nn.Dropout(layer["rate"]),
        "Flatten": nn.Flatten,
    }
    return [makers[layer["name"]](), *([nn.ReLU()] if layer.get("activation") else [])]


def loader(split: str) -> DataLoader[Any]:
    """A whole batch for each look-up, which is far quicker than the default of a row at a time."""
    x = torch.from_numpy(data[f"x_{split}"])
    rows = TensorDataset(x.permute(0, 3, 1, 2) if x.ndim == 4 else x, torch.from_numpy(data[f"y_{split}"]).long())
    order = (RandomSampler if split == "train" else SequentialSampler)(rows)
    return DataLoader(rows, sampler=BatchSampler(order, job["batch_size"], drop_last=False), batch_size=None)


class Classifier(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.net = nn.Sequential(*(module for layer in job["layers"] for module in modules(layer)))
        self.net(next(iter(loader("val")))[0])

    def scored(self, batch: Any, prefix: str) -> Any:
        logits = self.net(batch[0])
        scores = {
            "loss": nn.functional.cross_entropy(logits, batch[1]),
            "accuracy": (logits.argmax(1) == batch[1]).float().mean(),
        }
        self.log_dict({prefix + name: value for name, value in scores.items()}, on_step=False, on_epoch=True)
        return scores["loss"]

    def training_step(self, batch: Any) -> Any:
        return self.scored(batch, "")

    def validation_step(self, batch: Any) -> None:
        self.scored(batch, "val_")

    def on_train_epoch_end(self) -> None:
        ends.append(time.perf_counter())

    def configure_optimizers(self) -> Any:
        return torch.optim.Adam(self.parameters())


lightning.seed_everything(0)
trainer = lightning.Trainer(max_epochs=job["epochs"], enable_progress_bar=False, num_sanity_val_steps=0)
trainer.fit(Classifier(), loader("train"), loader("val"))
accuracy = float(trainer.callback_metrics["val_accuracy"])
Path("result.json").write_text(json.dumps({"epoch_ends": ends, "accuracy": accuracy}))
