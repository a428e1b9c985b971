import itertools
import json

import keras
import numpy as np
import pytest

import runner
from tests.helpers import assert_same_run, blobs, checkpoint, cli, resume, train_on
from tests.script.scripts import restart

X, Y = blobs(64)
DATA = runner.Data(train=(X, Y), validation=(X, Y))  # two steps an epoch
HOOK = "hooks.unfreeze={at_epoch: 3}"


def frozen_backbone(spec=None):
    lower = keras.layers.Dense(4, "tanh", kernel_regularizer="l2", name="lower")
    layers = [lower, keras.layers.BatchNormalization(), keras.layers.Dropout(0.1), keras.layers.Dense(4, name="upper")]
    backbone = keras.Sequential([keras.Input((5,)), *layers], name="backbone")
    backbone.trainable = False
    return keras.Sequential([keras.Input((5,)), backbone, keras.layers.Dense(3, name="head")])


def tuned(*overrides, **options):
    return train_on(DATA, frozen_backbone, "training.epochs=4", "optimizer.learning_rate=0.01", *overrides, **options)


def moved(run, first, last):
    """For each of the model's variables, whether it differs between two steps: 0-1 lower, 2-5 batch norm, 7-8 upper."""
    pairs = zip(*(checkpoint(run, step).arrays["model"] for step in (first, last)), strict=True)
    return {index for index, (before, after) in enumerate(pairs) if not np.array_equal(before, after)} - {6}


@pytest.mark.slow
def test_it_trains_the_layers_from_its_epoch_and_resumes_exactly_before_at_and_after_it():
    whole = tuned(HOOK)
    assert (moved(whole, 2, 4), moved(whole, 4, 6)) == ({9, 10}, set(range(11)) - {6})
    assert whole.stats["events"] == [{"step": 4, "hook": "unfreeze", "text": "unfroze *: 52 more parameters"}]
    run = tuned(HOOK, pause_at_step=3)
    for step in (4, 5):
        run = resume(run, pause_at_step=step)
    assert_same_run(resume(run), whole)

    added = resume(tuned("training.epochs=2"), HOOK, "training.epochs=4")
    assert added.stats["weights_sha256"] == whole.stats["weights_sha256"]

    assert [len(whole.load_model(step).trainable_weights) for step in (4, 8)] == [2, 8]
    for row in whole.history[1:3]:  # a regularizer counts only once its layer trains
        scores = cli("evaluate", whole.path, "--split", "validation", "--checkpoint", row["step"], "--json")
        assert json.loads(scores.stdout)["loss"] == pytest.approx(row["val_loss"])
    copied = tuned(f"training.init_from={whole.path}", "training.epochs=1")
    np.testing.assert_array_equal(copied.load_model().get_weights()[0], whole.load_model().get_weights()[0])


@pytest.mark.parametrize(("setting", "distributed"), [("training.compile=xla", False), ("seed=1", True)])
@pytest.mark.slow
def test_stages_keep_batch_norm_frozen_and_adam_starts_afresh_for_their_weights(setting, distributed):
    first = "hooks.unfreeze={at_epoch: 2, layers: upper}"
    second = "hooks.rest={name: unfreeze, at_epoch: 3, layers: [backbone/*], batch_norm: false}"
    settings = first, second, setting, "training.batch_size=64", "optimizer.rate_factors={lower: 0.1}"
    run = tuned(*settings, distributed=distributed)
    assert (moved(run, 1, 2), moved(run, 2, 3)) == ({7, 8, 9, 10}, {0, 1, 7, 8, 9, 10})
    before, after = (checkpoint(run, step).arrays["model"][0] for step in (2, 3))
    np.testing.assert_allclose(np.abs(after - before), 0.01 * 0.1, rtol=0.02)  # Adam's first step is its rate


def test_going_back_from_a_divergence_freezes_the_layers_again():
    class Spoil(runner.Hook):
        def after_epoch(self, context):
            if context.global_step == 6 and context.learning_rate == 0.01:
                context.model.weights[0].assign(context.model.weights[0] * np.nan)

    class Halve(runner.Hook):
        def after_epoch(self, context):
            if context.global_step == 4:
                context.scale_learning_rate(0.5)

    recovered = tuned(HOOK, "hooks.recover_divergence=", "hooks.checkpoint.every_epochs=2", hooks=[Spoil()])
    assert "back to step 4" in recovered.stats["events"][0]["text"]
    assert recovered.stats["weights_sha256"] == tuned(HOOK, hooks=[Halve()]).stats["weights_sha256"]


@pytest.mark.slow
def test_it_works_under_fit_and_survives_a_restart_and_a_second_call():
    def script(run_dir, *calls):
        restart()
        keras.utils.set_random_seed(0)
        model = frozen_backbone()
        start = model.get_weights()[0]
        model.compile("adam", keras.losses.SparseCategoricalCrossentropy(from_logits=True))
        for done, epochs in itertools.pairwise([0, *calls]):
            hooks = [runner.Unfreeze(at_epoch=2)]
            runner.fit(model, X, Y, initial_epoch=done, epochs=epochs, verbose=0, run_dir=run_dir, hooks=hooks)
        assert not np.array_equal(model.get_weights()[0], start)
        assert len(model.trainable_weights) == 8
        return model.get_weights()

    script("parts", 2)
    for ours, theirs in zip(script("parts", 3, 4), script("whole", 3, 4), strict=True):
        np.testing.assert_array_equal(ours, theirs)


def test_an_optimizer_that_was_built_without_the_layers_is_refused():
    model = frozen_backbone()
    model.compile("adam", "sparse_categorical_crossentropy")
    model.optimizer.build(model.trainable_weights)
    with pytest.raises(runner.ConfigError, match="Compile the model with a new optimizer"):
        runner.fit(model, X, Y, verbose=0, run_dir="run", hooks=[runner.Unfreeze(at_epoch=1)])


@pytest.mark.parametrize(
    ("layers", "message"), [("head", "nothing to unfreeze"), ("backbon", "Did you mean 'backbone'"), ("[]", "is empty")]
)
def test_a_pattern_without_effect_is_refused(layers, message):
    with pytest.raises(runner.ConfigError, match=message):
        tuned(HOOK, f"hooks.unfreeze.layers={layers}")


@pytest.mark.slow
def test_it_resumes_exactly_with_averages_accumulation_and_loss_scaling():
    optimizer = "optimizer={name: adamw, use_ema: true, gradient_accumulation_steps: 3}"
    settings = HOOK, optimizer, "training.dtype_policy=mixed_float16"
    whole = tuned(*settings)
    assert {0, 7} <= moved(whole, 4, 8)
    assert_same_run(resume(tuned(*settings, pause_at_step=5)), whole)
