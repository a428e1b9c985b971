import pytest

from runner.training.rates import schedules
from tests.helpers import SMALL, Recorder, train


@pytest.mark.parametrize(
    ("schedule", "shares"),
    [
        (schedules.constant(4), {0: 0.25, 3: 1, 999: 1}),
        (schedules.cosine(10, 110), {0: 0.1, 10: 1, 35: 0.853553, 60: 0.5, 110: 0, 500: 0}),
        (schedules.linear(0, 100, 0.2), {0: 1, 25: 0.8, 100: 0.2, 101: 0.2}),
        (schedules.exponential(0, 100), {0: 1, 50: 0.1, 200: 0.01}),
        (schedules.one_cycle(None, 100), {0: 0.04, 15: 0.52, 30: 1, 100: 1e-4}),
    ],
)
def test_shapes(schedule, shares):
    assert {step: schedule(step) for step in shares} == pytest.approx(shares)


def test_the_rate_is_the_schedule_times_the_decay_above_the_floor():
    recorder = Recorder()
    optimizer = "optimizer={learning_rate: 0.1, min_learning_rate: 0.01, schedule: linear}"
    run = train(SMALL, optimizer, "hooks.lr_decay.factor=0.5", hooks=[recorder])
    expected = [max(0.01, 0.1 * (1 - step / 30) * 0.5 ** (step // 10)) for step in range(30)]
    assert recorder.all("learning_rate") == pytest.approx(expected)
    assert [row["learning_rate"] for row in run.history] == pytest.approx(expected[9::10])
