"""The hook `notify`, with Apprise's JSON service and a server on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import runner
from tests.helpers import SMALL, assert_same_run, cli, files_with, train, write

TOKEN = "t0p-s3cret"


class Inbox(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.messages.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(self.server.status)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def inbox():
    with HTTPServer(("127.0.0.1", 0), Inbox) as server:
        server.messages, server.status, server.url = [], 200, f"json://127.0.0.1:{server.server_port}/{TOKEN}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def config(urls, events=None, **more):
    hooks = {"notify": {"urls": urls} | ({"events": events} if events else {}), "tensorboard": None}
    return write("c.yaml", json.dumps(SMALL | {"hooks": hooks} | more))


def test_a_run_tells_once_of_its_end_and_keeps_no_url(inbox):
    line = ("train", config(inbox.url, **{"x-anchor": inbox.url}), "--run-dir", "run", "--resume")
    said = [cli(*line, "--dry-run"), cli(*line, "--pause-at-step", 7)]
    assert not inbox.messages
    said += [cli(*line), cli(*line), cli("resume", "run", "training.epochs=4")]
    (message,) = inbox.messages
    assert ("completed" in message["title"], "best: val_loss" in message["message"]) == (True, True)
    assert "aren't stored" in said[-1].stderr
    said += [cli("resume", "run", "training.epochs=5", f"hooks.notify.urls=[{inbox.url}]")]
    assert (len(inbox.messages), [each.exit_code for each in said]) == (2, [0, 75, 0, 0, 0, 0])
    assert not files_with(TOKEN, under="run")
    assert not [each for each in said if TOKEN in each.output]


def test_a_url_from_the_environment_serves_a_resume_and_a_refusal_harms_nothing(inbox, monkeypatch):
    monkeypatch.setenv("TELL", inbox.url)
    inbox.status, paused = 500, train(config("${env:TELL}"), pause_at_step=7)
    result = cli("resume", paused.path)
    assert (result.exit_code, "couldn't be sent" in result.stderr, len(inbox.messages)) == (0, True, 1)
    assert TOKEN not in result.output
    assert not files_with(TOKEN, under=paused.path)
    assert_same_run(paused, train())


def test_failures_and_divergence_are_told_if_they_are_asked_for(inbox):
    class Failing(runner.Hook):
        def trigger(self, context):
            raise ValueError("out of cheese")

    with pytest.raises(ValueError, match="cheese"):
        train(config(inbox.url), hooks=[Failing()])
    wild = ("optimizer.name=sgd", "optimizer.learning_rate=1e30")
    assert train(config(inbox.url), *wild).status == train(config(inbox.url, "finished"), *wild).status == "diverged"
    assert [each["title"].split()[1] for each in inbox.messages] == ["failed", "diverged"]
    assert "out of cheese" in inbox.messages[0]["message"]


def test_folds_a_script_and_a_whole_sweep_send_one_message_each(inbox):
    hook = f"hooks.notify.urls={inbox.url}"
    script = (
        "import keras, numpy as np\nmodel = keras.Sequential([keras.layers.Dense(1)])\nmodel.compile('sgd', 'mse')\n"
    )
    write("train.py", script + "model.fit(np.ones((4, 2)), np.ones(4))\n" * 2)
    assert cli("train", "train.py", hook).exit_code == 0
    assert cli("train", config(inbox.url), "cross_validation=2", "--jobs", 1).exit_code == 0
    assert cli("sweep", config(None), hook, "sweep.parameters.seed=[1,2]").exit_code == 0
    assert [each["message"].partition(":")[0] for each in inbox.messages] == ["stages", "folds", "best"]
    assert "2 of 2 trials" in inbox.messages[-1]["title"]
    assert not files_with(TOKEN, under="runs")


@pytest.mark.parametrize("override", [f"urls=nosuch://{TOKEN}", "events=finnished", "every_epochs=2", "urls=[]"])
def test_bad_settings_are_refused_at_the_start(inbox, override):
    result = cli("train", config(inbox.url), f"hooks.notify.{override}")
    assert (result.exit_code, "hooks.notify" in result.stderr, TOKEN in result.stderr) == (2, True, False)
    assert not inbox.messages
