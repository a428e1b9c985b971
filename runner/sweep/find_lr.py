"""The range test: train briefly while the rate rises, and see where the loss falls."""

from __future__ import annotations

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from runner.aliases import JsonObject
from runner.config.compose import compose
from runner.config.plugin_list import snapshot_plugins
from runner.display.live.reporter import Reporter
from runner.errors import UsageError, bad_setting, dotted
from runner.training.launch import Launch
from runner.training.setup import load_config, prepare

if TYPE_CHECKING:
    from runner.engine.interface import Trainer

_STEPS_PER_CALL = 5
_WINDOW = 0.25  # the width of the smoothing, in decades of the rate
_BELOW_LOWEST = 10  # at the lowest loss, the rate is already too high to train on
_LEAST_FALL = 6  # standard errors


def find_rate(
    config: Path, overrides: Sequence[str], low: float, high: float, steps: int, reporter: Reporter
) -> JsonObject:
    """Train for up to `steps` while the rate rises from `low` to `high`, and return what `find-lr --json` prints.

    It uses `config` with `overrides`, but calls no hook, applies no schedule and writes nothing.
    """
    document = compose(config, overrides)
    document.values.pop("sweep", None)
    if document.has("script"):
        raise UsageError("find-lr needs a config with a model. For a script, sweep its rate, as in 'lr=[0.1,0.01]'.")
    with document.placing_errors():
        checked = load_config(document, snapshot_plugins(document), reporter)
        if len(checked.optimizer_names) > 1:
            fix = f"Sweep their rates instead, such as optimizers.{checked.optimizer_names[0]}.learning_rate"
            raise bad_setting(("optimizers",), f"find-lr follows one loss under one rate. {fix}.")
        with prepare(checked, Launch(reporter, [])) as experiment:
            reporter.stage("Raising the rate")
            rates = np.geomspace(low, high, steps).tolist()
            losses = _losses_at(experiment.engine, rates)
    used = experiment.config
    about = {
        "name": used.name,
        "optimizer": used.optimizer.settings["name"],
        "configured": used.optimizer.rate.learning_rate,
    }
    about["section"] = dotted(used.optimizer.path)
    return about | read_curve(rates[: len(losses)], losses)


def read_curve(rates: list[float], losses: list[float]) -> JsonObject:
    """Smooth the `losses` at these `rates`, and suggest a rate.

    `suggested` is None if the loss never clearly fell. A step without a finite loss is left out.
    """
    known = np.isfinite(losses)
    x, y = np.log10(rates)[known], np.array(losses)[known]
    weights = np.exp(-0.5 * ((x[:, None] - x[None, :]) / (_WINDOW / 2)) ** 2)  # centred, so the curve doesn't lag
    smooth = weights @ y / weights.sum(axis=1)
    curve = [
        {"learning_rate": rate, "loss": loss, "smoothed": smoothed}
        for rate, loss, smoothed in zip(np.array(rates)[known].tolist(), y.tolist(), smooth.tolist(), strict=True)
    ]
    found: JsonObject = {"suggested": None, "lowest_at": None, "still_falling": False, "curve": curve}
    lowest = int(np.argmin(smooth)) if curve else 0
    if lowest < 3 or not _is_clear_fall(y, lowest, weights[lowest] / weights[lowest].sum()):
        return found
    lowest_at = curve[lowest]["learning_rate"]
    suggested = float(f"{lowest_at / _BELOW_LOWEST:.2g}")
    return found | {"suggested": suggested, "lowest_at": lowest_at, "still_falling": lowest == len(curve) - 1}


def _is_clear_fall(losses: NDArray[np.float64], lowest: int, shares: NDArray[np.float64]) -> bool:
    """Return whether the mean around `lowest`, weighted by `shares`, is below the first losses by more than noise."""
    first = losses[: lowest // 3]
    noise = np.median(np.abs(np.diff(losses[: max(lowest, len(losses) // 2)])))  # about one batch's deviation
    standard_error = noise * math.sqrt(1 / len(first) + shares @ shares)
    return bool(first.mean() - shares @ losses > _LEAST_FALL * standard_error)


def _losses_at(engine: Trainer, rates: list[float]) -> list[float]:
    """Train a step at each of `rates`, and return the losses until they explode."""
    losses: list[float] = []
    epoch, batch = 1, 0
    while len(losses) < len(rates):
        results = engine.train(epoch, batch, rates[len(losses) : len(losses) + _STEPS_PER_CALL])
        epoch, batch = (epoch + 1, 0) if results.epoch_ended else (epoch, batch + len(results))
        for loss in results.values()["loss"].tolist():
            if _has_exploded(losses, loss):
                return losses
            losses.append(loss)
        if not results.finite:
            break
    return losses


def _has_exploded(before: list[float], loss: float) -> bool:
    """Return whether `loss` is far above the worst of the first batches, which can be far from their mean."""
    first = [value for value in before[:20] if math.isfinite(value)]
    return len(first) > 5 and loss > max(first) + 3 * max(map(abs, first))
