"""Real worker processes on loopback."""

import json
import os
import re
import signal
import socket
import subprocess
import threading
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import runner
from runner.data.splits import ArraySplit, Shard
from runner.distributed.cluster import ClusterSpec, find_cluster_spec
from runner.distributed.connection import PeerConnection
from runner.distributed.multi_worker import MultiWorkerCluster
from runner.distributed.rendezvous import _free_address
from runner.engine.feeds.arrays import BlockFeed
from runner.pausing import Pause
from tests.helpers import ROOT, assert_same_run, blobs, cli, cli_process, command, timeless, train, write

pytestmark = pytest.mark.slow

# Hooks run on the chief. This one also moves a weight, which the other worker must follow.
PLUGIN = """
import os, signal, time
from contextlib import suppress
from pathlib import Path
import numpy as np
import runner

@runner.register_hook
class Meddle(runner.Hook):
    def trigger(self, context):
        context.model.predict_on_batch(np.zeros((1, 5)))  # must not wait for the other
        bias = context.model.layers[-1].bias
        bias.assign(bias * 0.5)
        if (order := Path(f"at-{context.global_step}")).exists():
            pid, number = map(int, order.read_text().split())
            order.unlink()
            os.kill(pid, number)
            time.sleep(2)  # for word of it to come back
"""
CONFIG = """
plugins: [meddle.py]
data: {name: arrays, path: data.npz}
model: {name: mlp, units: [8]}
optimizer: {learning_rate: 0.05}
training: {epochs: 4, batch_size: 25, metrics: [accuracy, f1, auc]}
hooks:
  meddle: {every_steps: 2}
  lr_decay: {factor: 0.5, every_steps: 7}
"""


@pytest.fixture(autouse=True)
def files():
    (x, y), (x_val, y_val) = blobs(101), blobs(33, seed=1)  # the last batch has one row, for two workers
    np.savez("data.npz", x_train=x, y_train=y, x_val=x_val, y_val=y_val, x_test=x_val, y_test=y_val)
    write("meddle.py", PLUGIN)
    write("config.yaml", CONFIG)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture
def cluster():
    """Starts a worker for each list of arguments, as TF_CONFIG describes them. None stands for one that never comes."""

    def start(*workers):
        jobs = {"worker": [f"127.0.0.1:{free_port()}" for _ in workers]}
        for index, arguments in enumerate(workers):
            place = {"TF_CONFIG": json.dumps({"cluster": jobs, "task": {"type": "worker", "index": index}})}
            if arguments:
                pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
                started.append(subprocess.Popen(command(*arguments, "--distributed"), env=os.environ | place, **pipes))
        return started[-sum(map(bool, workers)) :]

    started = []
    yield start
    for process in started:
        process.kill()
        process.communicate()


def outcomes(processes):
    outputs = [process.communicate(timeout=200) for process in processes]
    return [process.returncode for process in processes], ["".join(output) for output in outputs]


def workers_left():
    """The other processes that work in this test's folder."""
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            found += [process.name] * ((process / "cwd").readlink() == Path.cwd())
    return [pid for pid in found if pid != str(os.getpid())]


TUNED = """
import keras, runner

@runner.register_model
def tuned():
    return keras.Sequential([keras.Input((5,)), keras.layers.Dense(8, "relu", trainable=False), keras.layers.Dense(3)])
"""


def test_two_workers_give_the_values_of_one_also_after_unfreezing_and_none_is_left_behind(cluster):
    write("tuned.py", TUNED)
    settings = ["plugins=[meddle.py, tuned.py]", "model=tuned", "hooks.unfreeze.at_epoch=3"]
    result = cli_process("train", "config.yaml", *settings, "--run-dir", "two", "--processes", 2)
    assert (result.returncode, result.stderr.count("epoch 4 "), workers_left()) == (0, 1, []), result.stderr
    assert "runner resume two training.epochs=8 --processes 2" in result.stdout
    codes, outputs = outcomes(cluster(["resume", "two", "training.epochs=8"], ["resume", "two"]))
    assert (codes, "Worker 1 has another run" in outputs[0]) == ([2, 2], True), outputs
    one, two = train("config.yaml", *settings), runner.load_run("two")
    for ours, theirs in zip(timeless(two.history), timeless(one.history), strict=True):
        assert ours == pytest.approx(theirs, abs=1e-4)
    assert two.stats["test"] == pytest.approx(one.stats["test"], abs=1e-4)
    for ours, theirs in zip(two.load_model("last").get_weights(), one.load_model("last").get_weights(), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


LISTENERS = """
import keras, psutil, runner
from pathlib import Path

@runner.register_hook
class Listeners(runner.Hook):
    def trigger(self, context):
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sockets = [each for process in family for each in process.net_connections()]
        Path("addresses").write_text(" ".join({each.laddr.ip for each in sockets}))

@runner.register_model
def embedded(spec: runner.DataSpec):
    layers = [keras.layers.Embedding(9, 4), keras.layers.Flatten(), keras.layers.Dense(spec.outputs)]
    return keras.Sequential([keras.Input((5,), dtype="int32"), *layers])
"""


def test_local_workers_use_loopback_alone_also_for_sparse_gradients():
    x, y = blobs(101)
    np.savez("data.npz", x_train=np.abs(x).astype("int32"), y_train=y)
    write("listeners.py", LISTENERS)
    overrides = ["plugins=[listeners.py]", "hooks.meddle=false", "hooks.listeners=", "model=embedded"]
    result = cli_process("train", "config.yaml", *overrides, "--run-dir", "two", "--processes", 2)
    assert result.returncode == 0, result.stderr
    assert Path("addresses").read_text() == "127.0.0.1"
    assert runner.load_run("two").stats["test"] == pytest.approx(
        train("config.yaml", *overrides).stats["test"], abs=1e-4
    )


@pytest.mark.parametrize(
    ("array", "job"), [({}, "70"), ({"SLURM_ARRAY_JOB_ID": "70", "SLURM_ARRAY_TASK_ID": "3"}, "70_3")]
)
def test_the_docs_slurm_script_requeues_its_own_task_alone(array, job):
    script = re.search(r"(?s)```bash\n(#!/bin/bash\n#SBATCH.*?)```", (ROOT / "docs/resume.md").read_text())[1]
    stand_ins = 'srun() { echo "$@"; return 138; }; scontrol() { echo "$@"; }\n'
    environment = {"PATH": os.environ["PATH"], "SLURM_JOB_ID": "70", **array}
    output = subprocess.run(["bash", "-c", stand_ins + script], env=environment, capture_output=True, text=True).stdout
    assert output.endswith(f"runs/job-{job} --resume\nrequeue {job}\n")


def test_a_signal_to_one_pauses_all_a_death_ends_all_and_the_resumed_run_is_identical(cluster):
    line = ("train", "config.yaml", "model.dropout=0.3", "model.batch_norm=true", "--resume", "--run-dir")
    assert cli_process(*line, "whole", "--processes", 2).returncode == 0

    def run_with(step, number):
        workers = cluster([*line, "run"], [*line, "run"])
        write(f"at-{step}", f"{workers[1].pid} {int(number)}")
        return outcomes(workers)

    codes, (chief, other) = run_with(8, signal.SIGTERM)
    assert (codes, other, runner.load_run("run").stats["step"]) == ([143, 143], "", 8), chief
    codes, (chief, _) = run_with(14, signal.SIGKILL)
    assert (codes, "Worker 1 is gone" in chief, "Traceback" in chief) == ([1, -9], True, False), chief
    assert cli_process("resume", "run", "--processes", 2).returncode == 0
    assert_same_run(runner.load_run("run"), runner.load_run("whole"))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("training.epochs=9", "another config than worker 0:\n  training.epochs: 9, not 4"),
        ("data.path=b.npz", "other data"),
    ],
)
def test_a_worker_with_another_config_or_other_data_is_refused_on_all(cluster, override, message):
    np.savez("b.npz", x_train=blobs(99)[0], y_train=blobs(99)[1])
    line = ["train", "config.yaml", "plugins=[]", "hooks.meddle=false", "--run-dir", "run"]
    codes, outputs = outcomes(cluster(line, [*line, override]))
    assert (codes, Path("run").exists()) == ([2, 2], False)
    assert all(f"error: Worker 1 has {message}" in output for output in outputs), outputs


def test_a_worker_that_never_arrives_is_named(cluster):
    line = ["train", "config.yaml", "--wait", "1s"]
    (code,), (output,) = outcomes(cluster(line, None, None))
    assert (code, "Worker 1, 2 did not arrive within 1 s" in output) == (1, True)
    (code,), (output,) = outcomes(cluster(None, line))
    assert (code, "Worker 0 did not answer at 127.0.0.1" in output) == (1, True)


def test_a_worker_that_falls_silent_ends_one_that_is_stuck(monkeypatch):
    monkeypatch.setattr("runner.distributed.connection.SILENCE_SECONDS", 0.2)
    monkeypatch.setattr("runner.distributed.multi_worker._GRACE_SECONDS", 0.1)
    aborted = threading.Event()
    team = MultiWorkerCluster(ClusterSpec(0, 2, ("127.0.0.1", 0)), Pause(), lambda error: aborted.set())
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as ours:
        team.add(PeerConnection(ours, 1))
        assert aborted.wait(30)
    assert "Worker 1 has been silent" in str(team.failure)


def test_without_the_flag_a_clusters_variables_change_nothing(monkeypatch):
    monkeypatch.setenv("TF_CONFIG", "not even JSON")
    assert cli("train", "config.yaml", "training.epochs=1").exit_code == 0
    assert "TF_CONFIG can't be read" in cli("train", "config.yaml", "--distributed").stderr


def test_a_worker_reads_only_its_rows_from_disk():
    class Rows:
        shape, dtype = (11, 1), np.dtype("int32")

        def __getitem__(self, rows):
            read.append(rows.tolist())
            return rows[:, None].astype("int32")

    read = []
    feed = BlockFeed(ArraySplit({"x": {"": Rows()}}, np.arange(11)), 4, None, Shard(1, 1, 2))
    feed.seek(1, 0)
    feed._rows_for(0)
    feed.close()
    assert read[1:] == [[2, 3, 6, 7, 10]]  # after one row that shows the layout


@pytest.mark.parametrize(
    ("nodes", "first"), [("gpu[03-05,09],big1", "gpu03"), ("a,b", "a"), ("r[1-2]n[07-08]", "r1n07")]
)
def test_slurms_variables_name_the_chief(nodes, first):
    step = {"PROCID": "2", "STEP_NUM_TASKS": "4", "JOB_ID": "77", "STEP_ID": "0", "STEP_NODELIST": nodes}
    found = find_cluster_spec({f"SLURM_{name}": value for name, value in step.items()})
    assert (found.index, found.size, found.chief[0]) == (2, 4, first)
    assert find_cluster_spec({"SLURM_NTASKS": "4", "SLURM_PROCID": "0"}) is None  # a batch script, outside srun


def test_tf_config_puts_a_chief_first_and_refuses_parameter_servers():
    jobs, task = {"worker": ["b:2", "[::1]:3"], "chief": ["a:1"]}, {"type": "worker", "index": 1}
    assert find_cluster_spec({"TF_CONFIG": json.dumps({"cluster": jobs, "task": task})}) == ClusterSpec(
        2, 3, ("a", 1), ("::1", 3)
    )
    with pytest.raises(runner.RunnerError, match="'ps' tasks"):
        find_cluster_spec({"TF_CONFIG": json.dumps({"cluster": jobs | {"ps": ["c:4"]}, "task": task})})


def test_a_worker_beside_the_chief_gives_the_others_the_chiefs_name_and_not_loopback():
    with socket.create_server(("127.0.1.1", 0)) as chief, socket.create_connection(chief.getsockname()) as connected:
        assert _free_address(connected, ("gpu03", 2222))[0] == "gpu03"
