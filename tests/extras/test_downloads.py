"""A hub on loopback, and all the ways in which it can fail."""

import hashlib
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from huggingface_hub import constants

import runner
from runner.hub.downloads import Downloads
from tests.helpers import cli, resume, train, train_on, write

DATA = runner.Data(train=(np.zeros((12, 16, 16, 3), "uint8"), np.arange(12) % 2))
FIRST, SECOND = "a" * 40, "b" * 40
REFUSALS = {"gated": (403, "GatedRepo"), "private": (401, "RepoNotFound"), "busy": (503, ""), "blocked": (403, "")}


@pytest.fixture
def hub(image_preset, tmp_path, monkeypatch):
    """Serves the tiny preset as `our/tiny`. Like a mirror, it gives no reason for a 404, and has only `main`."""
    files = {file.name: file.read_bytes() for file in image_preset.iterdir()} | {"large": bytes(25_000_000)}

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            _, _, model, _, revision, *_, name = self.path.split("/")
            commit = self.server.revisions.get(revision)
            content = files.get(name) if model in ("tiny", "cut") and commit else None
            status, code = REFUSALS.get(model, (404 if content is None else 200, ""))
            self.send_response(status)
            self.send_header("X-Error-Code", code)
            self.send_header("Content-Length", str(len(content or b"")))
            if content:
                self.send_header("X-Repo-Commit", commit)
                self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.end_headers()
            if content and self.command == "GET" and model != "cut":
                self.wfile.write(content)

        do_GET = do_HEAD

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.revisions = {"main": FIRST}
        address = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, address)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setenv("HF_ENDPOINT", address)  # for a sweep's own processes
        monkeypatch.setenv("HF_HUB_CACHE", constants.HF_HUB_CACHE)
        monkeypatch.setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1")
        for module in ("utils._http", "file_download"):  # no pauses between its attempts
            monkeypatch.setattr(f"huggingface_hub.{module}.time", SimpleNamespace(sleep=lambda _: None))
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def start(name, *overrides, **options):
    return train_on(DATA, "pretrained", f"model.preset=hf://{name}", *overrides, **options)


def test_a_cached_model_needs_no_hub_and_a_run_needs_no_cache(hub, monkeypatch):
    first = start("our/tiny")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    second = start("our/tiny", pause_at_step=1)
    shutil.rmtree("cache")
    assert resume(second).stats["weights_sha256"] == first.stats["weights_sha256"]
    with pytest.raises(runner.RunnerError, match="hf://our/tiny: it isn't in the cache, and HF_HUB_OFFLINE is set"):
        start("our/tiny")


class Failing(runner.Hook):
    def before_train(self, context):
        raise ZeroDivisionError


def revision_of(run):
    return run.stats["config"]["model"]["revision"]


def test_a_run_records_its_revision_and_keeps_to_it_when_the_model_changes(hub):
    first = start("our/tiny")
    assert revision_of(first) == FIRST and f"revision: {FIRST}" in (first.path / "config.yaml").read_text()
    with pytest.raises(ZeroDivisionError):
        start("our/tiny", run_dir="early", hooks=[Failing()])  # before its first checkpoint
    hub.revisions = {"main": SECOND}
    assert revision_of(train(first.path / "config.yaml")) == FIRST, "from the cache"
    shutil.rmtree("cache")
    for again in (lambda: train(first.path / "config.yaml"), lambda: resume("early")):
        with pytest.raises(runner.ConfigError, match=f"doesn't serve the commit {FIRST} .* whose main is {SECOND}"):
            again()
    hub.revisions[FIRST] = FIRST
    assert revision_of(train(first.path / "config.yaml")) == revision_of(resume("early")) == FIRST


def test_all_folds_have_the_revision_that_the_run_began_with(hub):
    class Moving(runner.Hook):
        def after_train(self, context):
            hub.revisions = {"main": SECOND, FIRST: FIRST}
            shutil.rmtree("cache")

    run = start("our/tiny", "cross_validation=2", "data.test_fraction=0", hooks=[Moving()])
    assert [revision_of(runner.load_run(fold)) for fold in run.path.glob("folds/*/")] == [FIRST, FIRST]


def test_all_trials_have_the_revision_that_the_sweep_began_with(hub):
    np.savez("pictures.npz", x_train=DATA.train[0], y_train=DATA.train[1])
    write(
        "search.yaml",
        """
        data: {name: arrays, path: pictures.npz}
        model: {name: pretrained, preset: hf://our/tiny}
        training: {epochs: 1}
        sweep: {parameters: {model.dropout: [0.1, 0.2]}}
        """,
    )
    assert cli("sweep", "search.yaml", "sweep.trials=1", "--run-dir", "sweep").exit_code == 0
    hub.revisions = {"main": SECOND, FIRST: FIRST}
    shutil.rmtree("cache")
    assert cli("resume", "sweep", "sweep.trials=2").exit_code == 0
    assert [revision_of(runner.load_run(trial)) for trial in Path().glob("sweep/trials/*/")] == [FIRST, FIRST]


def test_a_tag_is_recorded_as_its_commit_and_a_folder_has_no_revision(hub, image_preset):
    with pytest.raises(runner.ConfigError, match=r"model\.revision: .* has no branch or tag 'v1'"):
        start("our/tiny", "model.revision=v1")
    hub.revisions |= {"v1": SECOND, SECOND: SECOND}
    assert revision_of(start("our/tiny", "model.revision=v1")) == SECOND
    with pytest.raises(runner.ConfigError, match="only a model on Hugging Face has one"):
        train_on(DATA, "pretrained", f"model.preset={image_preset}", "model.revision=v1")


def test_a_download_shows_its_progress(hub):
    notes, progress = [], []
    Downloads(None, notes.append, progress.append).fetch("our/tiny", "large")
    assert notes == ["Downloading large of hf://our/tiny (25 MB)."]
    assert progress[-1] == "Downloading large of hf://our/tiny: 25 of 25 MB"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("our/typo", "model.preset: there is no model hf://our/typo"),
        ("our/private", "If it is private, run `hf auth login`"),
        ("our/gated", "is gated. Accept its terms"),
        ("our/busy", "answers 503 Service Unavailable"),
        ("our/blocked", "answers 403 Forbidden"),
        ("our/cut", r"the connection to http://127.0.0.1:\d+ failed"),
        ("a/b/c", "Write hf://OWNER/NAME"),
    ],
)
def test_a_failure_says_why(hub, name, message):
    with pytest.raises(runner.RunnerError, match=message):
        start(name)


def test_a_hub_that_cannot_be_reached_is_not_taken_for_a_missing_file(hub):
    hub.shutdown()
    hub.server_close()
    with pytest.raises(runner.RunnerError, match=r"failed \(.*refused\). Check the network"):
        start("our/tiny")


def test_a_script_can_import_keras_hub_before_runner():
    def errors(code):
        return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr

    assert "Traceback" not in errors("import keras_hub")
    unmended = "import sys; sys.meta_path[:] = [each for each in sys.meta_path if 'Mend' not in str(each)]"
    assert "cannot import name 'get_keras_mask'" in errors(f"{unmended}; import keras_hub"), "the patch can go"
