import copy
import json
import math
import pickle
from pathlib import Path

import pytest

from runner import RunnerError, TrainingStats


def test_comparisons_are_strict_and_wait_for_a_finite_value():
    stats = TrainingStats(mode="max")
    assert [stats.compare_validation_metric(v) for v in (math.inf, 0.5, 0.5, math.nan, 0.6, 0.1)] == [0, 1, 0, 0, 1, 0]
    assert (stats.best_validation_metric_value, stats.early_stopping_check) == (0.6, 1)
    assert [stats.compare_training_loss(v) for v in (math.nan, 2.0, 2.0, 1.0)] == [False, True, False, True]


def test_decay_returns_both_rates_and_stops_at_the_floor():
    stats = TrainingStats(1.0, decay_factor=0.5, min_learning_rate=0.3)
    assert [stats.decay_learning_rate() for _ in range(3)] == [(1.0, 0.5), (0.5, 0.3), (0.3, 0.3)]


def test_the_five_fields_are_saved_and_the_hyperparameters_are_not():
    stats = TrainingStats(0.1, mode="max")
    stats.global_step = 7
    stats.compare_validation_metric(0.9)
    stats.save("stats.json")
    assert json.loads(Path("stats.json").read_text()) == {
        "best_validation_metric_value": 0.9,
        "best_training_loss": None,
        "learning_rate": 0.1,
        "early_stopping_check": 0,
        "global_step": 7,
    }
    loaded = TrainingStats(decay_factor=0.5).load("stats.json")
    assert (loaded.global_step, loaded.mode, loaded.decay_learning_rate()) == (7, "min", (0.1, 0.05))


def test_loading_runs_no_code():
    TrainingStats().save("stats.json")
    payload = {"global_step": {"py/reduce": [{"py/function": "os.mkdir"}, {"py/tuple": ["made"]}]}}
    Path("stats.json").write_text(json.dumps(json.loads(Path("stats.json").read_text()) | payload))
    with pytest.raises(RunnerError, match="global_step is not a number"):
        TrainingStats().load("stats.json")
    assert not Path("made").exists()


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda stats: pickle.loads(pickle.dumps(stats))])
def test_a_copy_is_equal_and_keeps_the_arguments(duplicate):
    stats = TrainingStats(0.1, mode="max", decay_factor=0.5, min_learning_rate=0.07)
    stats.compare_validation_metric(0.5)
    other = duplicate(stats)
    assert other == stats
    assert other.decay_learning_rate() == (0.1, 0.07)
    assert other.compare_validation_metric(0.6)
    assert other != stats
