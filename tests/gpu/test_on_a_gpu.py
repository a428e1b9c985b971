"""What `make test-gpu` proves on a machine with a GPU."""

import json

import pytest
import tensorflow as tf

import runner
from runner import machine
from tests.helpers import assert_resumes_exactly, cli_process, train
from tests.jobs import CONFIGS, JOBS


@pytest.fixture(autouse=True)
def gpu():
    if not tf.config.list_physical_devices("GPU"):
        pytest.exit("TensorFlow finds no GPU. `nvidia-smi` should list one; `runner --debug train` says more.", 1)


def test_it_learns_with_its_weights_on_the_gpu():
    places = set()

    class Looking(runner.Hook):
        def after_epoch(self, context):
            places.update(each.value.device for each in context.model.trainable_weights)

    assert train(CONFIGS / "digits.yaml", hooks=[Looking()]).stats["test"]["accuracy"] >= 0.95
    assert {tf.DeviceSpec.from_string(each).device_type for each in places} == {"GPU"}


@pytest.mark.parametrize("job", JOBS)
def test_it_resumes_exactly(job):
    arguments = JOBS[job]()
    assert not assert_resumes_exactly(lambda **options: train(*arguments, **options), 3).stats["inexact"]


def test_folds_on_their_own_gpus_equal_those_on_one():
    settings = CONFIGS / "digits.yaml", "training.epochs=2", "training.threads=1", "cross_validation=4"
    for name, options in (
        ("one", ["--jobs", 1]),
        ("shared", ["--gpus-per-job", 0.5 if len(machine.gpu_ids()) < 2 else 1]),
    ):
        result = cli_process("train", *settings, "--run-dir", name, *options)
        assert result.returncode == 0, result.stderr
    one, shared = (json.loads(cli_process("stats", name, "--json").stdout) for name in ("one", "shared"))
    assert shared["provenance"]["hardware"]["accelerators"]
    assert one["weights_sha256"] == shared["weights_sha256"]
