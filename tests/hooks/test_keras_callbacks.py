"""Keras callbacks under `callbacks:` in a config. tests/script compares them with `model.fit`."""

import csv
from pathlib import Path

import keras
import numpy as np
import pytest

import runner
from runner.rundir.migration import migrate
from tests.helpers import SMALL, assert_resumes_exactly, assert_same_run, checkpoint, copy_of, resume, train, write

NOISY = SMALL | {"optimizer": {"learning_rate": 0.3}, "training": {"epochs": 30, "batch_size": 256}}
PATIENT = [
    {"name": "ReduceLROnPlateau", "monitor": "val_accuracy", "patience": 1, "factor": 0.5, "min_delta": 0.05},
    {
        "name": "early_stopping",
        "monitor": "val_accuracy",
        "patience": 4,
        "min_delta": 0.05,
        "restore_best_weights": True,
    },
]


@pytest.fixture(scope="module")
def stopped(tmp_path_factory):
    return train(NOISY | {"callbacks": PATIENT}, run_dir=tmp_path_factory.mktemp("stopped") / "run")


def test_patience_and_the_rate_survive_a_pause(stopped):
    run = resume(train(NOISY | {"callbacks": PATIENT}, pause_at_step=22))
    assert_same_run(run, stopped)
    stats = run.stats
    assert (stats["status"], stats["stop_reason"]) == ("stopped", "EarlyStopping stopped the training")
    assert stats["step"] > 22 and stats["monitor"] == "val_accuracy"
    assert [(each["old"], each["new"]) for each in stats["rate_changes"]][:2] == [(0.3, 0.15), (0.15, 0.075)]
    assert len(checkpoint(run).arrays["hook-arrays"]) >= 4, "the best weights are arrays, not JSON"


def test_the_callbacks_of_a_checkpoint_of_format_2_get_their_state_back(stopped):
    state = checkpoint(stopped).state
    former = {label: hook | {"kind": "KerasCallbacks"} for label, hook in state["hooks"].items() if "keras" in label}
    upgraded = migrate(state | {"format_version": 2, "hooks": state["hooks"] | former}, "run")
    assert former and upgraded["hooks"] == state["hooks"]


def test_a_changed_setting_is_honoured_on_a_resume_and_lifts_the_stop(stopped):
    longer = train(NOISY | {"callbacks": PATIENT}, "callbacks.1.patience=6")
    assert_same_run(resume(copy_of(stopped), "callbacks.1.patience=6"), longer)


def test_a_csv_log_is_beside_the_config_and_has_each_epoch_once(monkeypatch):
    config = "data: digits\nmodel: {name: mlp, units: []}\ntraining: {epochs: 3, batch_size: 256}\n"
    run = train(write("project/c.yaml", config + "callbacks: [{name: CSVLogger, filename: log.csv}]"), pause_at_step=7)
    with Path("project/log.csv").open("a") as file:
        file.write("1,written after the checkpoint\n")
    monkeypatch.chdir("project")
    resume(run)
    rows = list(csv.DictReader(Path("log.csv").read_text().splitlines()))
    assert [(row["epoch"], float(row["val_loss"])) for row in rows] == [
        (str(index), row["val_loss"]) for index, row in enumerate(run.history)
    ]
    assert len(rows) == 3


def test_a_registered_callback_adds_to_the_history_and_keeps_its_state():
    @runner.register_callback
    class Tally(keras.callbacks.Callback):
        def __init__(self, start: int = 0):
            super().__init__()
            self.start = start

        def on_train_begin(self, logs=None):
            self.batches, self.generator = self.start, np.random.default_rng(0)

        def on_train_batch_end(self, batch, logs=None):
            self.batches += 1

        def on_epoch_end(self, epoch, logs=None):
            logs["tally"] = self.batches + self.generator.random()

    @runner.register_callback("halving")
    def halving():
        return keras.callbacks.LearningRateScheduler(lambda epoch, rate: rate / 2)

    config = SMALL | {"callbacks": [{"name": "tally", "start": 100}, "halving"]}
    run = assert_resumes_exactly(lambda **options: train(config, **options), pause_at=15)
    assert [row["tally"] for row in run.history] == list(np.array([110, 120, 130]) + np.random.default_rng(0).random(3))
    assert [row["learning_rate"] for row in run.history] == [0.0005, 0.00025, 0.000125]
    assert run.stats["inexact"] == []


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("EarlyStoping", "callbacks.0: there is no callback 'EarlyStoping'. Did you mean 'EarlyStopping'"),
        ({"name": "ReduceLROnPlateau", "patiense": 2}, "no setting 'patiense'. Did you mean 'patience'"),
        ({"name": "ReduceLROnPlateau", "factor": 2.0}, "callbacks.0: ReduceLROnPlateau does not support"),
        ("CSVLogger", "needs the setting 'filename'"),
        ("LearningRateScheduler", "register_callback"),
        ({"name": "BackupAndRestore", "backup_dir": "b"}, "remove BackupAndRestore"),
    ],
)
def test_a_mistake_is_refused_before_a_folder_is_made(entry, message):
    with pytest.raises(runner.ConfigError, match=message):
        train(SMALL | {"callbacks": [entry]}, run_dir="run")
    assert not Path("run").exists()


def test_a_hook_that_sets_stop_training_stops_the_run():
    class Enough(runner.Hook):
        def trigger(self, context):
            context.model.stop_training = context.epochs_completed == 2

    stats = train(hooks=[Enough()]).stats
    assert (stats["status"], stats["epochs_completed"], "stop_training" in stats["stop_reason"]) == ("stopped", 2, True)


def test_a_hooks_state_may_hold_arrays():
    class Sums(runner.Hook):
        def __init__(self):
            self.total = np.zeros((2, 1), np.float32)

        def trigger(self, context):
            self.total += np.float32(context.metrics["loss"])
            context.log("total", self.total.sum())

        def state_dict(self):
            return {"total": self.total}

        def load_state_dict(self, state):
            self.total = state["total"]

    assert_resumes_exactly(train, pause_at=15, hooks=lambda: [Sums()])
