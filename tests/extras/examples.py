"""What the tiny presets know, and data for them."""

import io

import numpy as np
import polars as pl

from tests.helpers import cli

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
SCALE, OFFSET = [0.01, 0.02, 0.03], [-1.0, -2.0, -3.0]
MOODS = {"glad": ["good", "fine", "great"], "sad": ["bad", "poor", "awful"]}
FILLERS = ["the", "food", "was", "very", "room", "and", "bed"]
WORDS = [*FILLERS, *MOODS["glad"], *MOODS["sad"]]


def reviews(rows=120):
    generator, moods = np.random.default_rng(0), list(MOODS) * (rows // 2)
    texts = [
        " ".join([*generator.choice(MOODS[mood], 3), *generator.choice(FILLERS, generator.integers(2, 14))])
        for mood in moods
    ]
    return pl.DataFrame({"review": texts, "nights": generator.integers(1, 30, rows) / 2, "mood": moods})


def predicted(run, path, label):
    result = cli("predict", run.path, path)
    assert result.exit_code == 0, result.stderr
    return pl.read_csv(io.StringIO(result.stdout))[f"probability_{label}"].to_numpy()
