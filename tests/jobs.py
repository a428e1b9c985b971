"""Every shipped config and built-in model at a small size, for the checks of GPUs with and without one.

Each job writes its data, and returns the arguments of `train`.
"""

import numpy as np
import polars as pl

from tests.helpers import ROOT, cli, write
from tests.series import SHOPS, shops
from tests.tables import sales

CONFIGS = ROOT / "configs"
SHORT = "training.epochs=2", "training.batch_size=16"


def pictures():
    x, y = np.random.default_rng(0).integers(256, size=(80, 28, 28), dtype="uint8"), np.arange(80) % 10
    np.savez("pictures.npz", x_train=x[:64], y_train=y[:64], x_test=x[64:], y_test=y[64:])
    return "data.path=pictures.npz"


def graph():
    splits = ["train"] * 6 + ["validation"] * 4 + ["test"] * 10
    papers = [f"p{node},{'ab'[node % 2]},{split},{node if node < 2 else ''}" for node, split in enumerate(splits)]
    write("graph/papers.csv", "\n".join(["paper,topic,split,words", *papers]))
    write("graph/citations.csv", "\n".join(["paper,other", *(f"p{node},p{node % 2}" for node in range(2, 20))]))
    return "data.path=graph"


def hours():
    times = np.arange("2017-06-20", "2018-02-22", dtype="datetime64[h]").astype("datetime64[ms]")[::24]
    names = ["HUFL", "HULL", "MUFL", "MULL", "LUFL", "LULL", "OT"]
    values = np.random.default_rng(0).normal(size=(len(times), len(names)))
    pl.DataFrame(values, schema=names).with_columns(date=times).write_csv("hours.csv")
    return "data={path: hours.csv, horizon: 3, lookback: 14, validation_from: 2017-09-01}"


def from_init(frame, *options):
    frame.write_csv("table.csv")
    assert cli("init", "table.csv", *options).exit_code == 0
    return "config.yaml", "cross_validation=false", *SHORT


def reviews():
    words = np.random.default_rng(0).choice(["we", "liked", "the", "small", "old", "room", "very", "much"], (120, 9))
    return pl.DataFrame(sales()).with_columns(review=pl.Series(map(" ".join, words)))


def series():
    shops().write_csv("shops.csv")
    return {"data": {"name": "series", "path": "shops.csv", **SHOPS}, "model": "forecaster"}, *SHORT


def example(name, *overrides):
    return CONFIGS / f"examples/{name}.yaml", *overrides


UPSAMPLING = "model={name: sequential, layers: [{name: Conv2D, filters: 2, kernel_size: 3}, UpSampling2D, Flatten]}"
JOBS = {
    "digits.yaml": lambda: (CONFIGS / "digits.yaml", "training.epochs=2"),
    "time_to_target.yaml": lambda: (CONFIGS / "time_to_target.yaml", "training.epochs=2"),
    "fashion_mlp.yaml": lambda: (CONFIGS / "fashion_mlp.yaml", pictures(), *SHORT),
    "fashion_cnn.yaml": lambda: (CONFIGS / "fashion_cnn.yaml", pictures(), *SHORT),
    "char_lm.yaml": lambda: example("char_lm", "model.units=8", "hooks.sample.length=2", "training.steps=5"),
    "etth1.yaml": lambda: example("etth1", hours(), *SHORT),
    "gan.yaml": lambda: example("gan", "model.hidden=8", "training.epochs=2"),
    "gcn.yaml": lambda: example("gcn", graph(), "training.epochs=5"),
    "two_inputs.yaml": lambda: example("two_inputs", "data.pairs=320", "training.epochs=2"),
    "vae.yaml": lambda: example("vae", "model.hidden=8", "training.epochs=2"),
    "resnet": lambda: (
        CONFIGS / "fashion_mlp.yaml",
        pictures(),
        "model={name: resnet, filters: [4], blocks: 1}",
        *SHORT,
    ),
    "sequential": lambda: (CONFIGS / "fashion_mlp.yaml", pictures(), UPSAMPLING, "data.augment=[RandomFlip]", *SHORT),
    "tabular": lambda: from_init(reviews(), "--target", "grade", "data.columns.review=text"),
    "forecaster": series,
}
