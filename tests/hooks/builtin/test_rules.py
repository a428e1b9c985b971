"""The built-in hooks, on a monitor whose values the test dictates."""

import math

import pytest

import runner
from tests.helpers import SMALL, Recorder, assert_resumes_exactly, checkpoint, resume, train


class Script(runner.Hook):
    def __init__(self, *values):
        self.values = values

    def trigger(self, context):
        context.log("score", self.values[context.epochs_completed - 1])


def scripted(values, *overrides, **options):
    settings = f"training={{epochs: {len(values)}, monitor: score, mode: min}}"
    return train(SMALL, settings, *overrides, hooks=[Script(*values)], **options)


def rates(run):
    return [row["learning_rate"] for row in run.history]


def test_early_stopping_takes_a_tie_for_no_improvement():
    run = scripted([5, 4, 4, 6, 1], "hooks.early_stopping.patience=2")
    assert (run.status, len(run.history), run.best["epoch"]) == ("stopped", 4, 2)
    assert run.stats["stop_reason"] == "score did not improve in 2 validations"


def test_min_delta_belongs_to_the_hook_and_not_to_the_best():
    run = scripted([5, 4.9, 4.8, 1], "hooks.early_stopping={patience: 2, min_delta: 0.5}")
    assert (len(run.history), run.best["value"]) == (3, 4.8)


def test_nan_is_never_the_best():
    run = scripted([math.nan, 0.9, 0.5, math.nan])
    assert (run.best["value"], run.best["epoch"]) == (0.5, 3)
    assert [row["score"] for row in run.history] == [None, 0.9, 0.5, None]


def test_a_plateau_is_counted_afresh_after_each_cut_down_to_the_floor():
    run = scripted([1] + [2] * 7, "hooks.lr_decay.patience=2", "optimizer={learning_rate: 1, min_learning_rate: 0.2}")
    assert rates(run) == [1, 1, 1, 0.5, 0.5, 0.25, 0.25, 0.2]
    assert [event["step"] for event in run.stats["events"]] == [30, 50, 70]


def test_decay_acts_each_epoch_by_default_or_on_its_cadence():
    assert rates(train(SMALL, "hooks.lr_decay=")) == pytest.approx([1e-3, 0.96e-3, 0.96**2 * 1e-3])
    recorder = Recorder()
    train(SMALL, "hooks.lr_decay={factor: 0.5, every_steps: 4}", hooks=[recorder])
    assert recorder.all("learning_rate").tolist() == [1e-3 * 0.5 ** (step // 4) for step in range(30)]


def test_one_kind_of_hook_can_appear_twice():
    run = train(SMALL, "hooks={a: {name: lr_decay, factor: 0.5}, b: {name: lr_decay, factor: 0.1, every_epochs: 2}}")
    assert rates(run) == pytest.approx([1e-3, 5e-4, 2.5e-5])


def test_the_target_must_be_strictly_passed():
    run = scripted([3, 2, 1.5, 1], "hooks.stop_at_target={metric: score, target: 2, mode: min}")
    assert (run.status, run.stats["steps_to_target"]) == ("stopped", 30)
    assert run.history[1]["seconds"] < run.stats["seconds_to_target"] <= run.stats["seconds"]


def test_a_training_target_is_the_mean_since_the_last_look():
    recorder = Recorder()
    train(SMALL, "optimizer.learning_rate=0.01", hooks=[recorder])
    totals, rows = ((recorder.all("loss") * recorder.all("rows"))[:28], recorder.all("rows")[:28])
    means = totals.reshape(7, 4).sum(1) / rows.reshape(7, 4).sum(1)
    rule = f"hooks.stop_at_target={{metric: loss, target: {(means[2] + means[3]) / 2}, every_steps: 4}}"
    run = assert_resumes_exactly(lambda **options: train(SMALL, "optimizer.learning_rate=0.01", rule, **options), 14)
    assert [row["step"] for row in run.history] == [10, 16], "a stop in mid-epoch gets a last validation"


def test_the_time_limit_is_summed_over_resumes():
    class Slow(runner.Hook):
        def after_epoch(self, context):
            context._experiment.clock.start_at(context.seconds + 1000)

    paused = train(SMALL, "training.epochs=9", "hooks.time_limit.seconds=1500", hooks=[Slow()], pause_at_step=15)
    run = resume(paused, hooks=[Slow()])
    assert run.stats["stop_reason"] == "the time limit of 1500 s was reached"
    assert 20 < run.stats["step"] <= 30


def test_the_newest_checkpoints_and_both_bests_are_kept():
    run = scripted([5, 1, 3, 4, 4, 4], "hooks.checkpoint.keep=2")
    assert [each["step"] for each in run.stats["checkpoints"]] == [20, 50, 60]
    assert checkpoint(run).state["progress"]["best_training_step"] == 60


def test_a_new_best_is_saved_outside_the_cadence_and_a_pause_leaves_no_trace():
    paused = scripted([5, 1, 3, 4], "hooks.checkpoint.every_steps=25", pause_at_step=33)
    assert paused.stats["checkpoints"][-1]["step"] == 33
    run = resume(paused, hooks=[Script(5, 1, 3, 4)])
    assert [each["step"] for each in run.stats["checkpoints"]] == [10, 20, 25, 30, 40]


def test_the_test_score_and_the_model_are_those_of_the_best_epoch():
    run = scripted([5, 1, 3, 4, 4], "hooks.early_stopping.patience=10")
    two_epochs = train(SMALL, "training.epochs=2")
    assert (run.status, run.stats["test_step"], run.stats["test"]) == ("completed", 20, two_epochs.stats["test"])
    assert (run.load_model().get_weights()[0] == two_epochs.load_model("last").get_weights()[0]).all()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("hooks.stop_at_target={metric: val_acuracy, target: 1}", "Did you mean 'val_accuracy'"),
        ("training.monitor=val_acuracy", "Did you mean 'val_accuracy'"),
        ("training={metrics: [aucc]}", "Did you mean 'auc'"),
        ("training.loss=hubber", "Did you mean 'huber'"),
        ("optimizer={name: adam, beta1: 0.8}", "Did you mean 'beta_1'"),
        ("optimizer=adma", "Did you mean 'Adam'"),
        ("optimizer.lr=0.1", "Did you mean 'learning_rate'"),
        ("training.class_weights={11: 2}", "no such class"),
    ],
)
def test_a_name_that_only_keras_can_check_is_refused_before_any_folder_is_made(override, message, tmp_path):
    with pytest.raises(runner.ConfigError, match=message):
        train(SMALL, override)
    assert not list(tmp_path.iterdir())
