"""Keras's schedules and registered ones, whose value is the rate."""

import inspect
import json

import keras
import numpy as np
import pytest

import runner
from runner.config.compose import compose
from runner.config.sections import check_config
from runner.models.keras_objects import classes_in
from runner.plugins.loading import unload_plugins
from runner.plugins.registry import OPTIMIZERS, SCHEDULES
from runner.training.rates.evaluation import make_schedule
from tests.helpers import (
    SMALL,
    Recorder,
    assert_same_run,
    blobs,
    cli,
    resume,
    train,
    train_on,
    write,
)

KERAS = classes_in(keras.optimizers.schedules, keras.optimizers.schedules.LearningRateSchedule)
START = {"initial_learning_rate": 0.1}
SETTINGS = {
    "CosineDecay": START | {"decay_steps": 2000, "warmup_target": 0.5, "warmup_steps": 10},
    "CosineDecayRestarts": START | {"first_decay_steps": 7, "m_mul": 0.9},
    "ExponentialDecay": START | {"decay_steps": 8, "decay_rate": 0.9, "staircase": True},
    "InverseTimeDecay": START | {"decay_steps": 8, "decay_rate": 0.5},
    "PiecewiseConstantDecay": {"boundaries": [5, 1024], "values": [1.0, 0.1, 0.01]},
    "PolynomialDecay": START | {"decay_steps": 20, "power": 2.0, "cycle": True},
}
DECAY = "optimizer.schedule={name: ExponentialDecay, initial_learning_rate: 0.1, decay_steps: 4, decay_rate: 0.8}"


def schedule_of(entry):
    config = check_config(compose(SMALL | {"optimizer": {"schedule": entry}}))
    return make_schedule(config.optimizer)


@pytest.mark.parametrize("name", KERAS)
def test_each_keras_schedule_has_its_settings_and_its_values(name):
    theirs = inspect.signature(KERAS[name]).parameters
    ours = SCHEDULES.find(name).signature.parameters
    assert {key: each.default for key, each in ours.items()} == {k: v.default for k, v in theirs.items() if k != "name"}
    schedule, reference = schedule_of({"name": name} | SETTINGS[name]), KERAS[name](**SETTINGS[name])
    steps = [1025, 0, 5, 6, 10, 21, 1023, 1024, 5000]
    assert [schedule(step) for step in steps] == pytest.approx([float(reference(s)) for s in steps], rel=1e-5)


def test_the_weights_are_those_of_keras_also_with_gradient_accumulation():
    def model(spec):
        return keras.Sequential([keras.Input((5,)), keras.layers.Dense(3, kernel_initializer="zeros")])

    x, y = blobs(96)
    settings = "optimizer={name: sgd, gradient_accumulation_steps: 3}", DECAY, "training={shuffle: false, epochs: 4}"
    run = train_on(runner.Data(train=(x, y), validation=(x, y)), model, *settings)
    reference, schedule = model(None), KERAS["ExponentialDecay"](0.1, 4, 0.8)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    reference.compile(keras.optimizers.SGD(schedule, gradient_accumulation_steps=3), loss)
    reference.fit(x, y, epochs=4, shuffle=False, verbose=0)
    np.testing.assert_allclose(run.load_model("last").get_weights()[0], reference.get_weights()[0], atol=1e-6)


def test_cuts_multiply_it_and_neither_a_resume_nor_the_length_of_calls_changes_it():
    recorder, settings = Recorder(), (DECAY, "hooks.lr_decay.factor=0.5")
    resumed = resume(train(SMALL, *settings, pause_at_step=13))
    whole = train(resumed.path / "config.yaml", "training.steps_per_call=3", hooks=[recorder])
    assert_same_run(resumed, whole)
    expected = [0.1 * 0.8 ** (step / 4) * 0.5 ** (step // 10) for step in range(30)]
    assert recorder.all("learning_rate") == pytest.approx(expected, rel=1e-5)
    assert cli("stats", whole.path, "--html", "page.html").exit_code == 0


def test_a_resume_can_change_to_it_and_back(capsys):
    run = resume(train(SMALL, "optimizer.learning_rate=0.5", pause_at_step=4), DECAY, pause_at_step=8, quiet=False)
    assert run.stats["learning_rate"] == pytest.approx(0.1 * 0.8**2)
    assert "Dropped optimizer.learning_rate" in "".join(capsys.readouterr())
    with pytest.raises(runner.ConfigError, match="ExponentialDecay gives the rate itself"):
        resume(run, "optimizer.learning_rate=0.01")
    assert resume(run, "optimizer.schedule=constant", "optimizer.learning_rate=0.01").stats["learning_rate"] == 0.01


def test_a_registered_schedule_may_be_a_function_a_factory_or_a_class():
    runner.register_schedule("plain")(lambda step, top=1.0: top / (1 + step) if step < 9 else 0.01)
    runner.register_schedule("tensors")(lambda step: keras.ops.maximum(1 / (1 + keras.ops.cast(step, "float32")), 0.01))
    runner.register_schedule("factory")(lambda top=1.0: lambda step: top / (1 + step))

    @runner.register_schedule
    class NeedsNumbers(keras.optimizers.schedules.LearningRateSchedule):
        def __call__(self, step):
            return 1 / (1 + step.numpy())

    for name in ("plain", "tensors", "factory", "NeedsNumbers"):
        assert [schedule_of(name)(step) for step in (0, 3)] == [1.0, 0.25]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("{learning_rate: 0.1, schedule: broken}", "learning_rate: the schedule broken gives the rate itself"),
        ("{schedule: CosineDecai}", "Did you mean 'CosineDecay'"),
        ("{schedule: {name: CosineDecay, initial_learning_rate: 1}}", "needs the setting 'decay_steps'"),
        ("{schedule: {name: PiecewiseConstantDecay, boundaries: [3], values: [1]}}", "length of boundaries"),
        ("{schedule: broken}", "the rate at step 0 is nan"),
        ("{schedule: number}", "must take `step` as its first parameter"),
        ("{name: scheduled}", "has a schedule, or several rates, of its own"),
        ("{name: no_optimizer}", "must give a keras.Optimizer"),
    ],
)
def test_what_cannot_work_is_refused(setting, message):
    runner.register_schedule("broken")(lambda step: float("nan"))
    runner.register_schedule("number")(lambda: 0.1)
    runner.register_optimizer("scheduled")(lambda: keras.optimizers.SGD(KERAS["CosineDecay"](0.1, 9)))
    runner.register_optimizer("no_optimizer")(lambda: "adam")
    with pytest.raises(runner.ConfigError, match=message):
        train(SMALL, f"optimizer={setting}")


def test_a_plugins_schedule_and_optimizer_resume_are_listed_and_are_unloaded():
    plugin = """
        import keras
        import runner

        @runner.register_schedule
        def ramp(step: int, top: float = 0.01, steps: int | None = None) -> float:
            return top * (1 - step / steps)

        @runner.register_optimizer
        class SignDescent(keras.optimizers.SGD):
            def __init__(self, learning_rate=0.02, gain: float = 1.0, **kwargs):
                super().__init__(learning_rate, **kwargs)
                self.gain = gain

            def update_step(self, gradient, variable, learning_rate):
                super().update_step(self.gain * keras.ops.sign(gradient), variable, learning_rate)
    """
    write("mine.py", plugin)
    optimizer = {"name": "sign_descent", "gain": 0.5, "momentum": 0.5, "clipnorm": 1, "schedule": "ramp"}
    config = write("c.yaml", json.dumps(SMALL | {"plugins": ["mine.py"], "optimizer": optimizer}))
    whole = train(config)
    assert_same_run(resume(train(config, pause_at_step=7)), whole)
    assert whole.history[0]["learning_rate"] == pytest.approx(0.01 * (1 - 9 / 30))
    assert whole.history[-1]["loss"] < whole.history[0]["loss"]
    for command in ("list", "schema"):
        assert all(name in cli(command, config).stdout for name in ("ramp", "sign_descent", "CosineDecay"))
    unload_plugins()
    assert (SCHEDULES.find("ramp"), OPTIMIZERS.find("sign_descent")) == (None, None)


def test_a_keras_schedule_is_traced_and_not_called_for_each_step():
    calls = []

    @runner.register_schedule
    class Counted(keras.optimizers.schedules.LearningRateSchedule):
        def __call__(self, step):
            calls.append(step)
            return 1 / (1 + step)

    assert list(map(schedule_of("counted"), range(2000))) == [1 / (1 + step) for step in range(2000)]
    assert len(calls) == 1
