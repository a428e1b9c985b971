"""The mirror's protocol, on a store that is a folder. tests/extras/test_s3.py has an object store."""

import itertools
import json
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

import pytest

import runner
from runner.errors import UsageError
from runner.mirror import lease
from runner.mirror.fetch import Download
from runner.mirror.store import Store, StoreError
from runner.mirror.writer import Writer
from tests.helpers import SMALL, assert_same_run, cli, resume, train, write


class Faulty(Store):
    """Notes each change, and fails from the one after the last that is `allowed`."""

    def __init__(self, path="mirror"):
        super().__init__(f"file://{Path(path).absolute()}")
        self.allowed, self.changes = float("inf"), []

    def _replacing(self, name):
        self._count(name)
        return super()._replacing(name)

    def delete(self, name):
        self._count(f"delete {name}")
        super().delete(name)

    def _count(self, name):
        if len(self.changes) >= self.allowed:
            raise StoreError("down")
        self.changes.append(name)


def opened(folder, store=None, may_fetch=True, warn=pytest.fail):
    writer = Writer(store or Faulty(), Path(folder).absolute(), print, warn)
    writer.open(may_fetch)
    return writer


def sent(folder, store=None):
    writer = opened(folder, store)
    writer.send()
    writer.send()
    return writer


def content(folder):
    files = (file for file in Path(folder).rglob("*") if file.is_file() and file.name != "mirror.json")
    named = {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}
    return {name: each for name, each in named.items() if not name.startswith(".")}


def fetched(folder="fetched"):
    shutil.rmtree(folder, ignore_errors=True)
    Download(Faulty(), Path(folder), pytest.fail).update()
    return content(folder)


def advance(folder, later):
    """Make a folder what training on would make it."""
    shutil.rmtree(Path(folder, "checkpoints"))
    shutil.copytree(later, folder, dirs_exist_ok=True, copy_function=shutil.copyfile)


@pytest.fixture(scope="module")
def stages(tmp_path_factory):
    """One run at a pause and at its end, and the same run without a pause."""
    home, config = tmp_path_factory.mktemp("stages"), SMALL | {"hooks": {"checkpoint": {"keep": 1}}}
    shutil.copytree(train(config, run_dir=home / "late", pause_at_step=13).path, home / "early")
    return home / "early", resume(home / "late").path, train(config, run_dir=home / "whole")


@pytest.fixture
def run(stages):
    return Path(shutil.copytree(stages[0], "run"))


def test_a_failure_at_any_request_leaves_the_old_state_or_the_new_and_the_next_round_catches_up(stages):
    early, late, _ = stages
    seen = []
    for allowed in itertools.count():
        for each in ("run", "mirror"):
            shutil.rmtree(each, ignore_errors=True)
        writer = sent(shutil.copytree(early, "run"))
        advance("run", late)
        store = writer.store
        store.allowed = len(store.changes) + allowed
        with suppress(StoreError):
            writer.send()
            break
        seen.append([content(early), content(late)].index(fetched()))
        store.allowed = float("inf")
        sent("run")
        assert content("mirror") == content(late)
        assert sorted(each.name.partition("-")[0] for each in Path("mirror/.mirror").iterdir()) == ["lease", "manifest"]
    assert seen == sorted(seen)
    assert min(seen.count(0), seen.count(1)) > 3


def test_a_file_that_has_not_changed_is_not_sent_again(run):
    sent(run)
    (run / "config.yaml").touch()
    assert [name for name in sent(run).store.changes if ".mirror/" not in name] == []


def test_a_run_is_continued_from_its_mirror_bit_for_bit(run, stages):
    sent(run).lease.release()
    shutil.rmtree(run)
    assert_same_run(resume(Faulty().url), stages[2])
    assert runner.load_run(Faulty().url).stats["weights_sha256"] == stages[2].stats["weights_sha256"]


def test_a_folder_that_is_being_deleted_takes_no_checkpoint_with_it(run, stages):
    writer = sent(run)
    shutil.rmtree(run / "checkpoints")
    writer.send()
    assert fetched() == content(stages[0])
    (run / "mirror.json").unlink()
    (run / "config.yaml").unlink()
    with pytest.raises(UsageError, match="moved or deleted"):
        writer.send()
    assert fetched() == content(stages[0])


def test_a_mirror_that_was_emptied_is_filled_again(run):
    writer = sent(run)
    shutil.rmtree("mirror")
    writer.send()
    assert fetched() == content(run)


def test_a_place_with_another_run_or_other_files_is_refused_and_left_alone(run, stages):
    sent(run)
    write("photos/cat.txt", "mine")
    before = content("mirror"), sorted(Path("mirror/.mirror").iterdir())
    with pytest.raises(UsageError, match="holds another run"):
        opened(shutil.copytree(stages[0], "other"))
    with pytest.raises(UsageError, match="already holds a run"):
        opened("new", may_fetch=False)
    with pytest.raises(UsageError, match="isn't empty"):
        opened(run, Faulty("photos"))
    with pytest.raises(UsageError, match="isn't empty"):
        opened("photos")
    assert (content("mirror"), sorted(Path("mirror/.mirror").iterdir())) == before
    assert [each.name for each in Path("photos").iterdir()] == ["cat.txt"]


def test_a_live_machine_keeps_its_mirror_and_a_silent_one_loses_it(run, stages, monkeypatch):
    first = sent(run)

    def sign_of_life(renewed):
        write("mirror/.mirror/lease-1", json.dumps({"host": "far", "machine": "far", "pid": 1, "renewed": renewed}))

    sign_of_life(time.time() - 1)
    with monkeypatch.context() as patch:
        patch.setattr(lease.time, "sleep", lambda _: sign_of_life(time.time()))
        with pytest.raises(UsageError, match="in use by a run on far"):
            opened("second")
    sign_of_life(time.time() - 61)
    second = opened("second")
    advance(run, stages[1])
    with pytest.raises(UsageError, match="taken over"):
        first.send()
    assert fetched() == content("second") == content(stages[0])
    with pytest.raises(FileExistsError):
        second.store.create(".mirror/lease-2", b"")


def test_a_machine_that_comes_back_takes_the_newer_state_and_keeps_its_own(run, stages):
    sent(run)
    second, warnings = opened("second"), []
    advance("second", stages[1])
    second.send()
    with pytest.raises(UsageError, match="gone on elsewhere"):
        opened(run, may_fetch=False)
    opened(run, warn=warnings.append)
    assert content(run) == content(stages[1])
    assert content(run / ".set-aside/1") == content(stages[0])
    assert ".set-aside/1" in warnings[0]


@pytest.mark.parametrize("name", ["../escaped.json", "source/../../escaped.json", "{home}/escaped.json"])
def test_fetched_files_stay_inside_the_folder(run, name):
    sent(run)
    file = Path("mirror/.mirror/manifest-1")
    manifest = json.loads(file.read_text())
    manifest["files"][name.format(home=Path.cwd())] = manifest["files"]["run.json"]
    file.write_text(json.dumps(manifest))
    with pytest.raises(UsageError, match="outside its folder"):
        opened("deep/second")
    assert "outside its folder" in cli("stats", Faulty().url).stderr
    assert not list(Path.cwd().rglob("escaped.json"))


def test_a_link_is_not_followed_and_a_private_run_stays_private(run):
    (run / "key").symlink_to(write("secret.txt", "key").absolute())
    run.chmod(0o700)
    sent(run)
    opened("second")
    assert "key" not in content("mirror")
    assert [os.stat(each).st_mode & 0o077 for each in ("mirror", "second")] == [0, 0]  # noqa: PTH116


def test_results_of_a_url_need_no_weights_and_a_model_needs_no_spare_ones(stages, monkeypatch):
    shutil.copytree(stages[1], "run")
    shutil.copytree("run/checkpoints/step-00000030", "run/checkpoints/step-00000001")
    url, downloaded, download = sent("run").store.url, [], Store.download
    monkeypatch.setattr(Store, "download", lambda *given: (downloaded.append(given[1]), download(*given))[1])
    assert json.loads(cli("stats", url, "--json").stdout) == json.loads(cli("stats", "run", "--json").stdout)
    assert json.loads(cli("compare", url, "--json").stdout)["runs"][0]["path"] == url
    assert json.loads(cli("diff", url, "run", "--json").stdout)["same_weights"]
    assert f"runner resume {url}" in cli("stats", url).stdout
    assert not [name for name in downloaded if name.endswith(".safetensors")]
    assert runner.load_run(url).evaluate() == runner.load_run("run").evaluate()
    assert [name for name in downloaded if "checkpoints" in name] == ["checkpoints/step-00000030/state.safetensors"]


@pytest.mark.parametrize(
    ("mirror", "cause"),
    [
        ("nosuch://a/b", "Protocol not known"),
        ("sftp://me:hunter22@localhost/a", "can't hold a password"),
        ("s3:/bucket/a", "is no URL"),
        ("run/copy", "one inside the other"),
        ("[a, b]", "give a URL"),
    ],
)
def test_a_bad_mirror_is_refused_before_anything_is_written(mirror, cause):
    result = cli("train", write("c.yaml", f"{{data: digits, model: mlp, mirror: {mirror}}}"), "--run-dir", "run")
    assert (result.exit_code, cause in result.stderr, "hunter22" in result.stderr) == (2, True, False)
    assert not Path("run").exists()
