import json

import pytest
import yaml

import runner
from tests.helpers import (
    SMALL,
    STATEFUL,
    assert_resumes_exactly,
    assert_same_run,
    cli_process,
    resume,
    train,
    write,
)


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    return {mode: train(STATEFUL, f"training.compile={mode}", run_dir=folder / mode) for mode in ("graph", "xla")}


def test_the_reference_run_uses_every_kind_of_state(whole):
    stats = whole["graph"].stats
    assert stats["status"] == "stopped"
    assert stats["best"]["step"] < stats["step"]
    assert len({row["learning_rate"] for row in stats["history"]}) > 2


@pytest.mark.parametrize("mode", ["graph", "xla"])
@pytest.mark.slow
def test_paused_twice_in_mid_epoch_and_resumed_in_new_processes(whole, mode):
    write("config.yaml", yaml.safe_dump(STATEFUL))
    on_the_last_plateau = whole[mode].best["step"] + 27
    first = cli_process("train", "config.yaml", f"training.compile={mode}", "--run-dir", "run", "--pause-at-step", 14)
    second = cli_process("resume", "run", "--pause-at-step", on_the_last_plateau)
    last = cli_process("resume", "run")
    assert [first.returncode, second.returncode, last.returncode] == [75, 75, 0], last.stderr
    assert "runner resume run" in first.stdout
    assert first.stderr.startswith("data "), "TensorFlow's start-up logging reached the user"
    assert_same_run(runner.load_run("run"), whole[mode])


@pytest.mark.parametrize("mode", ["graph", "xla"])
@pytest.mark.parametrize("steps_per_call", [1, 7])
@pytest.mark.slow
def test_the_steps_per_call_change_nothing(whole, mode, steps_per_call):
    run = train(STATEFUL, f"training.compile={mode}", f"training.steps_per_call={steps_per_call}")
    assert_same_run(run, whole[mode])


def test_a_five_batch_epoch_is_the_same_at_any_steps_per_call():
    one, three, twenty = (train(SMALL, "training.batch_size=256", f"training.steps_per_call={n}") for n in (1, 3, 20))
    assert [row["step"] for row in one.history] == [5, 10, 15]
    assert_same_run(three, one)
    assert_same_run(twenty, one)


def test_another_seed_gives_another_run_on_the_same_split(small):
    other = train(SMALL, "seed=1")
    assert other.stats["weights_sha256"] != small.stats["weights_sha256"]
    assert other.stats["rows"] == small.stats["rows"]


def test_the_stored_config_repeats_the_run_and_leaves_nothing_open(whole):
    stored = whole["graph"].path / "config.yaml"
    assert "auto" not in json.dumps(yaml.safe_load(stored.read_text()))
    assert_same_run(train(stored), whole["graph"])


def test_a_best_from_before_the_pause_stays_the_best_in_a_folder_that_has_moved(whole):
    paused = train(STATEFUL, "training.compile=graph", pause_at_step=whole["graph"].best["step"])
    assert_same_run(resume(paused.path.rename("elsewhere")), whole["graph"])


FEATURES = {
    "averages and schedules": [
        "optimizer={name: adamw, weight_decay: 0.1, global_clipnorm: 0.5, use_ema: true, ema_momentum: 0.9}",
        *("optimizer.schedule=one_cycle", "hooks.lr_decay={every_steps: 4}", "training.log_every_steps=5"),
    ],
    "accumulation and stateful metrics": [
        "optimizer={name: sgd, momentum: 0.9, gradient_accumulation_steps: 3, clipvalue: 0.01}",
        *("training.metrics=[auc, f1, mean_iou]", "training.validate_every_steps=12"),
    ],
    "loss scaling": ["training.dtype_policy=mixed_float16", "training.class_weights=balanced"],
    "bfloat16 without validation": [
        *("training.dtype_policy=bfloat16", "training.epochs=null", "training.steps=13", "data.validation_fraction=0")
    ],
    "eager": ["training.compile=eager", "training.epochs=1"],
}


@pytest.mark.parametrize("name", FEATURES)
def test_each_feature_survives_a_resume(name):
    assert_resumes_exactly(lambda **options: train(SMALL, "model.dropout=0.1", *FEATURES[name], **options))
