"""Sweeps and folds on a real cluster of two Ray nodes."""

import os
import secrets
import signal
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

import runner
from tests.extras.servers import free_port, kill, wait_until
from tests.helpers import cli, cli_process, command, write
from tests.script.scripts import TWO_STAGES
from tests.sweeps import RATE, config, runs_of, stats

# While the file `stall` exists, a run waits in its third epoch, and leaves the id of its process.
PLUGIN = """
    import os, time
    from pathlib import Path
    import runner

    @runner.register_hook
    class Stall(runner.Hook):
        def before_epoch(self, context):
            print("epoch", context.epochs_completed + 1, "of", context.run_dir.name)
            while context.epochs_completed == 2 and Path("stall").exists():
                Path(f"stalled-{os.getpid()}").touch()
                time.sleep(0.05)
"""
SETTINGS = {"plugins": ["stall.py"], "hooks": {"stall": {}}, "training": {"epochs": 4, "batch_size": 128, "threads": 1}}


# Ray's own helper, since `ray start` won't add a node that keeps to loopback. It prints the second node's process.
CLUSTER = """
from ray.cluster_utils import Cluster

node = {"num_cpus": 1, "object_store_memory": 80_000_000, "node_ip_address": "127.0.0.1"}
cluster = Cluster(True, head_node_args=node | {"include_dashboard": False})
second = cluster.add_node(**node)
print(cluster.address, second.all_processes["raylet"][0].process.pid, flush=True)
input()
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Yields the address of two nodes with a CPU each, and the process of the second."""
    with running_cluster(tmp_path_factory.mktemp("home")) as running:
        yield running


@contextmanager
def running_cluster(home, **environment):
    # Without this file, the head asks the network which cloud it is in, even with usage reporting off.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    # A socket's path must be short.
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory(prefix="ray") as files:
        patch.setenv("RAY_TMPDIR", files)
        patch.setenv("HOME", str(home))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # Ray's switch for keeping to loopback
        patch.setenv("RAY_AUTH_MODE", "token")
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex())
        for name, value in environment.items():
            patch.setenv(name, value)
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([sys.executable, "-c", CLUSTER], cwd=home, **pipes) as process:
            try:
                address, second = process.stdout.readline().split()
                yield address, psutil.Process(int(second))
            finally:
                kill(process)


def started(*arguments):
    return subprocess.Popen(command(*arguments), stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def stalled():
    pids = (int(mark.name.removeprefix("stalled-")) for mark in Path().glob("stalled-*"))
    return {pid for pid in pids if psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE}


def digests(folder):
    return [(trial["value"], runs_of(trial, folder)[0].stats["weights_sha256"]) for trial in stats(folder)["trials"]]


def test_a_grid_outlives_its_coordinator_and_a_node_and_equals_one_job(cluster):
    address, second = cluster
    write("stall.py", PLUGIN)
    file = config({"parameters": {RATE: [0.1, 0.03, 0.01, 0.003]}}, **SETTINGS)
    assert cli_process("sweep", file, "--run-dir", "alone").returncode == 0

    Path("stall").touch()
    with started("sweep", file, "--run-dir", "sweep", "--ray", address) as first:
        wait_until(lambda: len(stalled()) == 2)
        first.kill()
    wait_until(lambda: not stalled())
    with started("resume", "sweep", "--ray", address) as again:
        wait_until(lambda: len(stalled()) == 2)
        assert stalled() & {each.pid for each in second.children(recursive=True)}
        kill(second)
        Path("stall").unlink()
        said = again.communicate(timeout=300)[0]
    assert again.returncode == 0, said
    assert "has lost its process or node" in said
    assert ("epoch 4 of 000" in said, "epoch 1 of 000" in said) == (True, False), "it went on from its checkpoint"
    assert digests("sweep") == digests("alone")


def test_folds_pause_on_a_signal_and_end_as_without_a_cluster(cluster):
    write("stall.py", PLUGIN)
    file = config(None, cross_validation=3, **SETTINGS)
    assert cli_process("train", file, "--run-dir", "alone", "--jobs", 1).returncode == 0
    Path("stall").touch()
    with started("train", file, "--run-dir", "folds", "--ray", cluster[0], "--jobs", 2) as process:
        wait_until(stalled)
        os.kill(process.pid, signal.SIGTERM)
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(3)  # for the stalled fold, which by now has heard of the pause
        Path("stall").unlink()
        assert "paused" in process.communicate(timeout=120)[0]
    result = cli_process("resume", "folds", "--ray", cluster[0])
    assert result.returncode == 0, result.stderr
    one, other = (runner.load_run(name).stats for name in ("folds", "alone"))
    assert (one["weights_sha256"], one["test"]) == (other["weights_sha256"], other["test"])


def test_a_scripts_trials_run_on_the_nodes(cluster):
    line = ("sweep", write("train.py", TWO_STAGES), "rate=[0.1,0.001]", "--run-dir", "sweep", "--ray", cluster[0])
    assert cli_process(*line).returncode == 0
    assert [(trial["status"], trial["rank"]) for trial in stats()["trials"]] == [("completed", 1), ("completed", 2)]
    assert len(list(Path("sweep").glob("trials/*/files/result.txt"))) == 2


def test_trials_are_pruned_across_nodes(cluster):
    file = config({"prune": True, "parameters": {RATE: [0.1, 0.05, 0.03, 1e-6]}}, training=SETTINGS["training"])
    assert cli_process("sweep", file, "--run-dir", "sweep", "--ray", cluster[0], "--jobs", 1).returncode == 0
    assert [trial["status"] for trial in stats()["trials"]] == [*["completed"] * 3, "pruned"]


def test_a_job_without_a_gpu_sees_none(cluster):
    plugin = """
        import os, runner

        @runner.register_hook
        class Seen(runner.Hook):
            def before_train(self, context):
                print("GPUs:", repr(os.environ.get("CUDA_VISIBLE_DEVICES")))
    """
    file = config({"parameters": {RATE: [0.1]}}, plugins=[str(write("seen.py", plugin))], hooks={"seen": {}})
    result = cli_process("sweep", file, "--run-dir", "sweep", "--ray", cluster[0], "--gpus-per-job", 0)
    assert "GPUs: ''" in result.stdout + result.stderr


def test_a_job_that_runs_out_of_memory_fails_at_its_second_try(tmp_path):
    plugin = """
        import time, runner

        @runner.register_hook
        class Greedy(runner.Hook):
            def before_train(self, context):
                print("taking memory")
                self.taken = b"x" * 5 * 10**9
                time.sleep(30)
    """
    file = config({"parameters": {RATE: [0.1]}}, plugins=[str(write("greedy.py", plugin))], hooks={"greedy": {}})
    memory = psutil.virtual_memory()
    limit = (memory.total - memory.available + 4e9) / memory.total
    with running_cluster(tmp_path, RAY_memory_usage_threshold=str(limit)) as (address, _):
        result = cli_process("sweep", file, "--run-dir", "sweep", "--ray", address)
    assert [(trial["status"], trial["reason"]) for trial in stats()["trials"]] == [
        ("failed", "its process ran out of memory")
    ]
    assert (result.stdout + result.stderr).count("taking memory") == 2


def test_an_address_without_a_cluster_is_refused_at_once():
    result = cli("sweep", config({"parameters": {RATE: [0.1]}}), "--ray", f"127.0.0.1:{free_port()}")
    assert (result.exit_code, "no cluster answers" in result.stderr) == (2, True)
