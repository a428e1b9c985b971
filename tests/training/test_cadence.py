"""Batches and hooks follow from the config alone, whatever the length of the compiled calls."""

import tempfile

import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import runner
from runner.data.splits import epoch_order
from tests.helpers import Recorder, resume, train_on


class Triggers(runner.Hook):
    def __init__(self, steps):
        self.steps = steps

    def trigger(self, context):
        self.steps.append(context.global_step)


def row_numbers(spec):
    """Gives each row's number back, so that the fetched outputs show which rows a step had."""
    inputs = keras.Input((1,))
    return keras.Model(inputs, inputs + 0 * keras.layers.Dense(1)(inputs))


@settings(max_examples=20)
@given(
    rows=st.integers(2, 40),
    batch_size=st.integers(1, 12),
    per_call=st.integers(1, 9),
    every=st.integers(1, 7),
    validate_every=st.none() | st.integers(1, 9),
    pause=st.integers(1, 30),
)
@pytest.mark.slow
def test_batches_triggers_and_validations_fall_where_the_config_says(
    rows, batch_size, per_call, every, validate_every, pause
):
    x = np.arange(rows, dtype="float32")[:, None]
    data = runner.Data(train=(x, x), task="regression")
    recorder, by_steps, by_epochs = Recorder("outputs"), [], []
    hooks = [
        recorder,
        runner.PeriodicHook(Triggers(by_steps), every),
        runner.PeriodicHook(Triggers(by_epochs), None, 2),
    ]
    training = (
        f"{{epochs: 3, batch_size: {batch_size}, steps_per_call: {per_call}, validate_every_steps: {validate_every}}}"
    )
    with tempfile.TemporaryDirectory() as folder:
        overrides = (f"training={training}", "training.metrics=[]", "data={validation_fraction: 0, test_fraction: 0}")
        run = train_on(data, row_numbers, *overrides, hooks=hooks, pause_at_step=pause, run_dir=folder)
        history = resume(run, hooks=hooks).history

    starts = range(0, rows, batch_size)
    batches = [
        epoch_order(rows, 0, epoch)[start : start + batch_size].tolist() for epoch in (1, 2, 3) for start in starts
    ]
    assert [each.ravel().tolist() for values in recorder.deliveries for each in values["outputs"]] == batches
    assert by_steps == list(range(every, len(batches) + 1, every))
    assert by_epochs == [2 * len(starts)]
    period = validate_every or len(starts)
    assert [row["step"] for row in history] == sorted({*range(period, len(batches), period), len(batches)})
