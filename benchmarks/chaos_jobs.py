"""The jobs that chaos.py kills. Each writes its files into a folder, and returns what trains or resumes in a run's.

Nothing here may use Polars or run TensorFlow before the fork: their threads wouldn't survive it.
"""

import math
import random
from collections.abc import Callable
from datetime import date, timedelta
from pathlib import Path

import runner
from runner.cli import app

Train = Callable[..., None]  # of the folder and, but for runner.fit, of a `mirror`

GAN = Path(__file__).absolute().parents[1] / "configs" / "examples" / "gan.yaml"
SAVING = "checkpoint: {every_steps: 7, keep: 2}"


def from_config(folder: Path, config: str, *options: str) -> Train:
    (folder / "config.yaml").write_text(config)
    line = ["train", str(folder / "config.yaml"), "--resume", "--quiet", *options]
    return lambda run, mirror="none": app([*line, "--run-dir", str(run), "--mirror", mirror])


def digits(folder: Path) -> Train:
    config = f"""
        data: digits
        model: {{name: mlp, units: [256, 128], dropout: 0.2, batch_norm: true}}
        optimizer: {{learning_rate: 0.02, use_ema: true, ema_momentum: 0.9}}
        training: {{epochs: 40, metrics: [accuracy, f1], log_every_steps: 9}}
        hooks: {{lr_decay: {{patience: 2}}, early_stopping: {{patience: 8}}, tensorboard: , {SAVING}}}
    """
    return from_config(folder, config)


def fit_with_callbacks(folder: Path) -> Train:
    def script(run: Path) -> None:
        import keras
        import numpy as np

        keras.utils.set_random_seed(0)
        x = np.random.default_rng(0).normal(size=(1500, 12)).astype("float32")
        y = x[:, 0] * x[:, 1] + 0.3 * x[:, 11] > np.random.default_rng(1).normal(size=1500) / 3
        layers = [keras.Input((12,)), keras.layers.Dense(64, "relu"), keras.layers.Dropout(0.1)]
        model = keras.Sequential([*layers, keras.layers.Dense(1, "sigmoid")])
        model.compile(keras.optimizers.Adam(0.003), "binary_crossentropy", metrics=["accuracy"])
        callbacks = [
            keras.callbacks.ReduceLROnPlateau(patience=2, factor=0.7),
            keras.callbacks.EarlyStopping(patience=12, restore_best_weights=True),
        ]
        runner.fit(model, x, y, epochs=60, validation_split=0.2, callbacks=callbacks, run_dir=run, verbose=0)

    return script


def folds(folder: Path) -> Train:
    chance, lines = random.Random(0), ["size,town,sold"]
    for _ in range(900):
        size, town = chance.gauss(0, 1), chance.choice("abc")
        lines.append(f"{size:.3f},{town},{size + (town == 'a') + chance.gauss(0, 1) > 0.5}")
    (folder / "table.csv").write_text("\n".join(lines))
    config = f"""
        data: {{name: table, path: table.csv, target: sold}}
        model: {{name: tabular, units: [32]}}
        training: {{epochs: 30, calibrate: true, threshold: f1}}
        cross_validation: {{folds: 3}}
        hooks: {{{SAVING}}}
    """
    return from_config(folder, config, "--jobs", "1")


def text(folder: Path) -> Train:
    chance, words = random.Random(0), [f"{one}{other}" for one in "bcdfghjk" for other in ("at", "ed", "ing", "ow")]
    texts = (" ".join(chance.choices(words, k=9)) for _ in range(900))
    (folder / "texts.csv").write_text("\n".join(["said,kind", *(f"{each},{'bat' in each}" for each in texts)]))
    config = f"""
        data: {{name: table, path: texts.csv, target: kind, columns: {{said: text}}}}
        model: {{name: tabular, units: []}}
        training: {{epochs: 20}}
        hooks: {{{SAVING}}}
    """
    return from_config(folder, config)


def series(folder: Path) -> Train:
    chance, days = random.Random(0), (date(2020, 1, 1) + timedelta(day) for day in range(900))
    lines = (f"{day},{20 + 5 * math.sin(day.weekday()) + chance.gauss(0, 1):.2f}" for day in days if day.day != 13)
    (folder / "series.csv").write_text("\n".join(["day,load", *lines]))
    config = f"""
        data: {{name: series, path: series.csv, time: day, target: load, horizon: 7, lookback: 28}}
        model: forecaster
        training: {{epochs: 40, steps_per_epoch: 13}}
        hooks: {{{SAVING}}}
    """
    return from_config(folder, config)


def unfreezing(folder: Path) -> Train:
    config = f"""
        data: digits
        model:
          name: sequential
          layers: [{{name: Dense, units: 64, label: front, trainable: false}}, BatchNormalization, ReLU]
        optimizer: {{learning_rate: 0.01, rate_factors: {{"front/*": 0.1}}}}
        training: {{epochs: 24}}
        hooks: {{unfreeze: {{at_epoch: 10}}, {SAVING}}}
    """
    return from_config(folder, config)


def named_optimizers(folder: Path) -> Train:
    config = f"""
        extends: {GAN}
        model: {{name: gan, hidden: 32}}
        training: {{epochs: 20}}
        hooks: {{samples: {{every_epochs: 2}}, checkpoint: {{every_epochs: null, every_steps: 7, keep: 2}}}}
    """
    return from_config(folder, config)


JOBS = {job.__name__: job for job in (digits, fit_with_callbacks, folds, text, series, unfreezing, named_optimizers)}
