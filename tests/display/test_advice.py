import io
import json
from pathlib import Path

import pytest

from runner.display.console import make_console
from runner.display.plots.runs import rate_cuts
from runner.display.terminal.summary import print_next_commands
from tests.helpers import SMALL, train

FALLING = [1 / epoch for epoch in range(1, 11)]
RISING = [1.0, 0.7, 0.5, 0.52, 0.55, 0.6, 0.64, 0.7, 0.75, 0.8]


def advice(validation, training=FALLING, **changes):
    rows = enumerate(zip(training, validation, strict=True), start=1)
    history = [{"epoch": epoch, "step": epoch * 10, "loss": one, "val_loss": other} for epoch, (one, other) in rows]
    hooks = {"early_stopping": {"name": "early_stopping", "patience": 7}}
    summary = {
        "status": "completed",
        "stopped_by": None,
        "monitor": "val_loss",
        "history": history,
        "best": min(history, key=lambda row: row["val_loss"]),
        "step": 100,
        "epochs_completed": 10,
        "replicas": 1,
        "config": {"data": {}, "model": {"dropout": 0.0}, "training": {"epochs": 10, "steps": None}, "hooks": hooks},
    }
    stream = io.StringIO()
    print_next_commands(make_console(stream), summary | changes, Path("run"), with_stats=False)
    return stream.getvalue()


@pytest.mark.parametrize("changes", [{}, {"status": "stopped", "stopped_by": "early_stopping"}])
def test_a_run_that_overfitted_is_told_to_regularise_and_not_to_train_on(changes):
    text = advice(RISING, **changes)
    assert "overfitted" in text
    assert "epoch 3" in text
    assert "runner train run/config.yaml model.dropout=0.2" in text
    assert "runner resume" not in text


@pytest.mark.parametrize(("validation", "training"), [([1, 0.7, 0.5, *[0.51] * 7], FALLING), (RISING, RISING)])
def test_a_run_that_stopped_improving_is_told_so(validation, training):
    text = advice(validation, training)
    assert "hasn't improved since epoch 3" in text
    assert "overfitted" not in text
    assert "runner resume" not in text


@pytest.mark.parametrize("validation", [FALLING, [*FALLING[:8], 0.2, 0.3]])
def test_a_run_that_may_still_improve_is_told_to_train_on(validation):
    assert advice(validation).split() == ["extend", "runner", "resume", "run", "training.epochs=20"]


def test_a_paused_run_is_told_to_continue_whatever_its_curves():
    assert advice(RISING, status="paused").split() == ["continue", "runner", "resume", "run"]


def test_a_rate_cut_is_known_by_its_fields_or_in_format_1_by_its_text():
    run = train(SMALL, "training.epochs=1")
    events = [
        {"step": 1, "text": "any wording", "old_rate": 0.1, "new_rate": 0.05},
        {"step": 2, "text": "learning rate 0.1 → 5e-05"},
        {"step": 3, "text": "something else"},
    ]
    with (run.path / "metrics.jsonl").open("a") as log:
        log.writelines(json.dumps({"kind": "event"} | event) + "\n" for event in events)
    assert rate_cuts(run.stats) == [1, 2]
    assert run.stats["rate_changes"][1] == {"step": 2, "old": 0.1, "new": 5e-05}
    assert [list(event) for event in run.stats["events"]] == [["step", "text"]] * 3
