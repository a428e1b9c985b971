"""Mirrors on moto's S3 server, behind a relay that the tests can cut."""

import json
import re
import select
import shutil
import signal
import socket
import socketserver
import subprocess
import threading
import time
from contextlib import suppress
from pathlib import Path

import fsspec
import pytest

import runner
from runner.mirror.store import Store
from tests.extras.servers import free_port, is_listening, kill, running, wait_until
from tests.helpers import SMALL, assert_same_run, cli, command, train, write
from tests.script.scripts import TWO_STAGES

SECRET = "not-a-real-key"
DENIED = b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"
REFUSAL = b"HTTP/1.1 403 Forbidden\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s" % (len(DENIED), DENIED)


class Relay(socketserver.ThreadingTCPServer):
    daemon_threads, target = True, 0
    is_down = is_stalled = is_refusing = False


class Passing(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.server.target)) as store:
            while not self.server.is_down:
                for side in select.select([self.request, store], [], [], 0.05)[0]:
                    if not (data := side.recv(2**16)):
                        return
                    if self.server.is_refusing:
                        self.request.sendall(REFUSAL)
                        return
                    wait_until(lambda: not self.server.is_stalled)
                    (store if side is self.request else self.request).sendall(data)


@pytest.fixture(scope="module")
def relay(tmp_path_factory):
    port, log = free_port(), tmp_path_factory.mktemp("moto") / "log"
    with (
        running("python", "-m", "moto.server", "-H", "127.0.0.1", "-p", port, log=log),
        Relay(("127.0.0.1", 0), Passing) as server,
        pytest.MonkeyPatch.context() as patch,
    ):
        server.target = port
        threading.Thread(target=server.serve_forever, daemon=True).start()
        given = {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": SECRET, "EC2_METADATA_DISABLED": "true"}
        for name, value in (given | {"ENDPOINT_URL": f"http://127.0.0.1:{server.server_address[1]}"}).items():
            patch.setenv(f"AWS_{name}", value)
        wait_until(lambda: is_listening(port))
        fsspec.filesystem("s3").mkdir("bucket")
        yield server
        server.shutdown()


@pytest.fixture
def url(relay, tmp_path):
    relay.is_down = relay.is_stalled = relay.is_refusing = False
    return f"s3://bucket/{tmp_path.name}"


@pytest.fixture
def next_machine(tmp_path_factory, monkeypatch):
    """Leaves only a copy of the user's files, without the runs and without what this user has trusted."""

    def go():
        here, there = Path.cwd(), tmp_path_factory.mktemp("machine")
        shutil.copytree(here, there, ignore=shutil.ignore_patterns("runs"), dirs_exist_ok=True)
        monkeypatch.chdir(there)
        shutil.rmtree(here)
        monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))

    return go


def stats(run):
    return json.loads(cli("stats", run, "--json").stdout)


def test_one_line_outlives_a_kill_and_a_sigterm(url, next_machine, request):
    write("slow.py", "import os, time, runner\n@runner.register_hook('slow')\nclass Slow(runner.Hook):\n"
          "    def trigger(self, context):\n        time.sleep(float(os.environ.get('NAP', 0)))")  # fmt: skip
    config = SMALL | {"plugins": ["slow.py"], "hooks": {"slow": None}, "training": {"epochs": 200, "batch_size": 700}}
    line = ("train", write("c.yaml", json.dumps(config)), "--mirror", url, "--resume", "--quiet")

    def newest_step():
        return max(map(int, re.findall(r"step-(\d+)", str(Store(url).read_manifest()))), default=0)

    def start_until(step):
        process = subprocess.Popen(["env", "NAP=1", *command(*line)], stdout=subprocess.DEVNULL)
        request.addfinalizer(lambda: process.poll() is None and kill(process))
        while newest_step() < step:
            assert process.poll() is None
            time.sleep(1)
        return process

    first = start_until(2)
    assert stats(url)["status"] == "running"
    assert "is in use by" in cli(*line, "--run-dir", "other").stderr
    kill(first)
    first.wait()
    next_machine()
    assert stats(url)["status"] == "crashed"
    second = start_until(stats(url)["step"] + 1)
    second.send_signal(signal.SIGTERM)
    assert second.wait() == 143
    assert stats(url) == stats(next(Path("runs").iterdir()))
    next_machine()
    assert cli(*line).exit_code == 0
    assert stats(url)["resumes"][0]["step"] > 0
    assert_same_run(runner.load_run(next(Path("runs").iterdir())), train("c.yaml"))
    assert not [name for name in Store(url).listing() if SECRET.encode() in Store(url).read(name)]
    next_machine()
    Path("slow.py").write_text("")
    assert "--trust" in cli("evaluate", url).stderr
    assert cli("evaluate", url, "--trust").exit_code == 0


def test_a_store_that_is_down_stops_no_training_and_is_caught_up_with(url, relay):
    relay.is_down = True
    line = ("train", write("c.yaml", json.dumps(SMALL | {"mirror": url})), "--run-dir", "run")
    refused = cli(*line, "--resume")
    assert (refused.exit_code, "nothing was started anew" in refused.stderr) == (1, True)
    result = cli(*line)
    assert (result.exit_code, "completed" in result.stdout) == (4, True)
    assert all(each in result.stderr for each in ("(the mirror is", "behind", "`runner resume run` sends the rest"))
    relay.is_down = False
    shutil.copytree("run", "copy")
    assert "isn't sent" in cli("resume", "copy").stderr
    assert Store(url).listing() == {}
    assert cli("resume", "run").exit_code == 0
    assert stats(url) == stats("run")


@pytest.mark.parametrize(("fault", "cause"), [("is_down", "Can't reach"), ("is_refusing", "Access Denied")])
def test_a_mirror_catches_up_while_the_run_goes_on(url, relay, capsys, fault, cause):
    class Outage(runner.Hook):
        def trigger(self, context):
            setattr(relay, fault, context.epochs_completed == 1)
            awaited = {1: cause, 2: "has caught up"}.get(context.epochs_completed)
            wait_until(lambda: not awaited or awaited in capsys.readouterr().err)

    run = train(SMALL | {"mirror": url}, hooks=[Outage()], quiet=False)
    assert runner.load_run(url).stats == run.stats


def test_a_store_that_hangs_holds_up_no_step(url, relay):
    class Stall(runner.Hook):
        def before_train(self, context):
            relay.is_stalled = True

        def trigger(self, context):
            wait_until((context.run_dir / "mirror.json").exists)  # the first round has begun

        def after_train(self, context):
            relay.is_stalled = False

    run = train(SMALL | {"mirror": url}, hooks=[Stall()])
    assert (run.status, runner.load_run(url).stats) == ("completed", run.stats)


def test_a_lease_is_made_by_a_conditional_put(url):
    Store(url).create("lease", b"first")
    with pytest.raises(FileExistsError):
        Store(url).create("lease", b"second")
    assert Store(url).read("lease") == b"first"


def test_folds_go_on_where_the_data_has_another_path(url, next_machine):
    write("t.csv", "\n".join(["x,y", *(f"{n % 11 / 3},{n % 7 + n / 9}" for n in range(60))]))
    write("c.yaml", "{data: {name: table, path: t.csv, target: y}, model: mlp, cross_validation: 2}")
    line = ("train", "c.yaml", "training.epochs=3", "--jobs", "1")
    assert cli(*line, "--mirror", url, "--resume", "--pause-at-step", 2).exit_code == 75
    next_machine()
    assert cli(*line, "--mirror", url, "--resume").exit_code == cli(*line, "--run-dir", "whole").exit_code == 0
    assert stats(url)["weights_sha256"] == stats("whole")["weights_sha256"]
    assert cli("predict", url, "t.csv").stdout == cli("predict", "whole", "t.csv").stdout != ""


def test_a_script_goes_on_in_its_second_stage(url, next_machine):
    line = ("train", write("train.py", TWO_STAGES), "rate=0.05")
    assert cli(*line, "--mirror", url, "--resume", "--pause-at-step", 11).exit_code == 75
    next_machine()
    assert cli("resume", url, "--run-dir", "runs/here").exit_code == 2  # whose code is that?
    assert cli(*line, "--mirror", url, "--resume").exit_code == cli(*line, "--run-dir", "whole").exit_code == 0
    assert stats(url)["resumes"]
    assert json.loads(cli("diff", url, "whole", "--json").stdout)["same_weights"]


def test_a_sweep_goes_on_with_more_trials(url, next_machine):
    space = {"method": "random", "trials": 1, "parameters": {"optimizer.learning_rate": {"min": 0.01, "max": 0.1}}}
    assert cli("sweep", write("c.yaml", json.dumps(SMALL | {"sweep": space, "mirror": url}))).exit_code == 0
    first = stats(url)["trials"]
    next_machine()
    assert cli("resume", url, "sweep.trials=2", "--run-dir", "runs/here").exit_code == 0
    assert stats(url) == stats("runs/here")
    assert (stats(url)["finished"], stats(url)["trials"][0]["seconds"]) == (2, first[0]["seconds"])
    assert len(json.loads(cli("compare", url, "--json").stdout)["runs"]) == 2
