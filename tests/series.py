"""Small series for the tests."""

from datetime import date, timedelta

import numpy as np
import polars as pl

from tests.helpers import prepare

WEEK = np.array([0, 2, 4, 6, 8, 20, 14])
SHOPS = {"time": "day", "target": ["sales", "visits"], "horizon": 3, "lookback": 14, "id": "shop", "known": "offer"}


def shops(days=120):
    """Two shops' days from Monday, 1 January 2024. An offer adds 30 to the sales."""
    generator, frames = np.random.default_rng(0), []
    for shop, level in (("north", 100), ("south", 300)):
        offer, usual = (generator.random(days) < 0.2) | (np.arange(days) == 121), level + WEEK[np.arange(days) % 7]
        columns = {
            "day": [date(2024, 1, 1) + timedelta(day) for day in range(days)],
            "shop": shop,
            "offer": np.where(offer, "yes", "no"),
            "rain": generator.random(days).round(2),
            "sales": (usual + 30 * offer + generator.normal(size=days)).round(2),
            "visits": (usual / 10 + generator.normal(size=days) / 10).round(2),
        }
        frames.append(pl.DataFrame(columns))
    return pl.concat(frames)


def load(frame, **settings):
    """Prepare a frame, by default as one series of `y` at the times `t`."""
    pl.DataFrame(frame).write_csv("series.csv")
    return prepare(**{"name": "series", "path": "series.csv", "time": "t", "target": "y", "horizon": 2} | settings)


def whole(split):
    """A split's inputs, targets and weights."""
    return [split.take(slice(None))[part][""] for part in "xyw"]
