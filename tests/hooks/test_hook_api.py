import keras
import numpy as np
import pytest

import runner
from runner.engine.feeds.arrays import ArrayFeed
from tests.helpers import SMALL, Recorder, assert_resumes_exactly, assert_same_run, resume, train

MEMBERS = "setup before_train before_epoch before_validation after_validation trigger after_epoch after_train".split()  # noqa: SIM905


class Diary(runner.Hook):
    def __init__(self):
        self.calls = []
        for member in MEMBERS:
            setattr(self, member, lambda context, member=member: self.note(member, context))

    def note(self, member, context):
        detail = context.status if member == "after_train" else context.split if "validation" in member else ""
        self.calls.append(f"{member} {context.global_step} {detail}".strip())


@pytest.fixture
def compiled_calls(monkeypatch):
    """The lengths of the training calls, with the clock taken out of the choice."""
    lengths, original = [], ArrayFeed.run

    def run(feed, rates):
        readings = original(feed, rates)
        lengths.extend([len(readings)] * (feed.seed is not None))
        return readings

    monkeypatch.setattr(ArrayFeed, "run", run)
    monkeypatch.setattr("runner.engine.step_results.CALL_SECONDS", 1e9)
    return lengths


def test_members_are_called_in_order_and_once_across_a_resume():
    first, second = Diary(), Diary()
    resume(train(SMALL, "training.epochs=1", hooks=[first], pause_at_step=4), hooks=[second])
    assert first.calls == ["setup 0", "before_train 0", "before_epoch 0", "after_train 4 paused"]
    assert second.calls == [
        "setup 0",
        "before_train 4",
        "before_validation 10 validation",
        "after_validation 10 validation",
        "trigger 10",
        "after_epoch 10",
        "before_validation 10 test",
        "after_validation 10 test",
        "after_train 10 completed",
    ]


def test_after_train_is_called_on_a_failure_and_the_run_can_go_on():
    class Faulty(runner.Hook):
        def before_epoch(self, context):
            assert context.epochs_completed < 2, "a bug"

    diary = Diary()
    with pytest.raises(AssertionError, match="a bug"):
        train(SMALL, hooks=[diary, Faulty()], run_dir="run")
    assert diary.calls[-1] == "after_train 20 failed"
    assert runner.load_run("run").status == "failed"
    assert_same_run(resume("run"), train(SMALL))


@pytest.mark.parametrize("mode", ["graph", "xla"])
@pytest.mark.slow
def test_observing_changes_no_weight_and_adds_no_call(compiled_calls, mode):
    settings = ("model.dropout=0.1", "training.metrics=[accuracy, f1]", f"training.compile={mode}")
    bare = train(SMALL, *settings)
    calls, recorder = list(compiled_calls), Recorder("gradient_norm", "weight_norm", "outputs", "f1")
    compiled_calls.clear()
    observed = train(SMALL, *settings, hooks=[runner.ProxyHook(recorder)])
    assert_same_run(observed, bare)
    assert compiled_calls == calls
    assert max(calls) == 9
    assert recorder.all("step").tolist() == list(range(1, 31))
    assert [len(outputs) for outputs in recorder.deliveries[0]["outputs"]] == [128] * 9 + [105]
    norm = np.sqrt(sum((weight**2).sum() for weight in observed.load_model("last").get_weights()))
    assert recorder.all("weight_norm")[-1] == pytest.approx(norm, rel=1e-5)
    assert len(set(recorder.all("f1"))) > 10


def test_the_gradient_norm_is_the_length_of_a_plain_sgd_step():
    class Walk(runner.Hook):
        fetches = ("gradient_norm",)

        def before_step(self, context):
            self.before = context.model.get_weights()

        def after_step(self, context, values):
            moved = np.sqrt(
                sum(((a - b) ** 2).sum() for a, b in zip(context.model.get_weights(), self.before, strict=True))
            )
            ratios.append(moved / values["gradient_norm"])

    ratios = []
    train(SMALL, "optimizer={name: sgd, learning_rate: 0.1}", hooks=[Walk()])
    assert ratios == pytest.approx([0.1] * 30, rel=1e-3)


def test_what_a_hook_observes_does_not_depend_on_pauses_or_calls():
    whole, halves = Recorder("outputs"), Recorder("outputs")
    train(SMALL, hooks=[whole])
    resume(train(SMALL, "training.steps_per_call=3", hooks=[halves], pause_at_step=14), hooks=[halves])
    assert [values["loss"].tolist() for values in halves.deliveries] == [v["loss"].tolist() for v in whole.deliveries]
    assert (halves.deliveries[1]["outputs"][2] == whole.deliveries[1]["outputs"][2]).all()


def test_looking_at_a_sampling_model_changes_nothing():
    class Curious(runner.Hook):
        def trigger(self, context):
            context.model(np.ones((2, 8, 8, 1)), training=True)
            keras.random.normal((3,))

    assert_same_run(train(SMALL, "model.dropout=0.5", hooks=[Curious()]), train(SMALL, "model.dropout=0.5"))


class Counter(runner.Hook):
    def __init__(self):
        self.triggers = 0

    def trigger(self, context):
        self.triggers += 1
        context.log("triggers", self.triggers)
        context.log("seen_loss", context.metrics["loss"])
        context.scale_learning_rate(0.9)
        if self.triggers == 6:
            context.request_stop("enough")

    def state_dict(self):
        return {"triggers": self.triggers}

    def load_state_dict(self, state):
        self.triggers = state["triggers"]


def test_a_proxied_hook_behaves_exactly_as_the_bare_one():
    def periodic():
        return runner.PeriodicHook(Counter(), every_steps=4)

    bare = assert_resumes_exactly(lambda **options: train(SMALL, **options), 9, lambda: [periodic()])
    assert [(row["step"], row["triggers"]) for row in bare.history] == [(10, 2), (20, 5), (24, 6)]
    assert bare.history[1]["seen_loss"] == bare.history[1]["loss"]
    assert bare.stats["stop_reason"] == "enough"
    paused = train(SMALL, hooks=[runner.ProxyHook(periodic())], pause_at_step=9)
    assert_same_run(resume(paused, hooks=[runner.ProxyHook(periodic())]), bare)


def test_a_proxy_forwards_every_member_of_a_hook():
    members = {name for name in vars(runner.Hook) if not name.startswith("_")}
    assert members <= set(vars(runner.ProxyHook))


def test_the_metric_hooks_report_once_at_the_end_over_all_steps():
    def hooks():
        return [
            runner.MetricHook("accuracy", means.append),
            runner.LastMetricHook("loss", lasts.append),
            runner.CallbackHook(
                ["step", "loss"], lambda *values: steps.append(values), lambda *values: ends.append(values)
            ),
        ]

    means, lasts, steps, ends, recorder = [], [], [], [], Recorder()
    train(SMALL, hooks=[recorder])
    paused = train(SMALL, hooks=hooks(), pause_at_step=14)
    assert means == lasts == ends == []
    resume(paused, hooks=hooks())
    assert means == [pytest.approx(recorder.all("accuracy").mean(), rel=1e-12)]
    assert steps == list(enumerate(recorder.all("loss"), start=1))
    assert (lasts, ends) == ([steps[-1][1]], [steps[-1]])


def test_without_readings_no_callback_is_called():
    class Veto(runner.Hook):
        def before_train(self, context):
            context.request_stop("not today")

    calls = []
    hooks = [Veto(), runner.MetricHook("loss", calls.append), runner.LastMetricHook("loss", calls.append)]
    assert (train(SMALL, hooks=hooks).stats["step"], calls) == (0, [])


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"fetches": ["gradient_nrom"]}, "Did you mean 'gradient_norm'"),
        ({"state_dict": lambda self: {"counts": {1: 2}}}, "plain JSON data"),
        ({"trigger": lambda self, context: context.model.optimizer.learning_rate.assign(1)}, "scale_learning_rate"),
        ({"trigger": lambda self, context: setattr(context.model, "trainable", False)}, "Use the hook `unfreeze`"),
    ],
)
def test_what_a_hook_cannot_do_is_refused(members, message):
    with pytest.raises(runner.RunnerError, match=message):
        train(SMALL, hooks=[type("Mine", (runner.Hook,), members)()])


def test_a_hook_that_uses_the_global_generator_is_reported():
    class Gambler(runner.Hook):
        def trigger(self, context):
            context.scale_learning_rate(0.5 + np.random.random())

    assert "default_rng" in train(SMALL, hooks=[Gambler()]).stats["inexact"][0]


def test_a_hook_missing_on_a_resume_is_reported():
    assert "Counter" in resume(train(SMALL, hooks=[Counter()], pause_at_step=12)).stats["inexact"][0]


def test_one_name_as_fetches_stays_one_name_behind_a_proxy():
    recorder = Recorder()
    recorder.fetches = "weight_norm"
    proxy = runner.ProxyHook(recorder)
    proxy.fetches = "gradient_norm"
    train(SMALL, "training.epochs=1", hooks=[proxy])
    assert len(recorder.all("weight_norm")) == len(recorder.all("gradient_norm")) == 10
