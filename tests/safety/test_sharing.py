"""A run's folder is safe to share: a marker is planted in each place, and every byte written is searched for it."""

import io
import json
import stat
import subprocess
from pathlib import Path

import polars as pl
import pytest

import runner
from runner.display.console import results_stream
from tests.helpers import assert_same_run, cli, files_with, resume, train, write

MARKER = "plantedmarker"
PLUGIN = """
    import os
    import runner

    @runner.register_hook
    class Login(runner.Hook):
        def __init__(self, token: str, headers: dict[str, str] | None = None, pin: str = ""):
            self.token = token

        def before_train(self, context):
            assert self.token.endswith(os.environ["TOKEN"])
            context.report(f"logged in with {self.token}")
            if os.path.exists("fail"):
                raise ValueError(f"{self.token} was rejected")
"""
CONFIG = """
    extends: ${env:PLACE}/base.yaml
    plugins: ${env:PLACE}/login.py
    name: a-${env:TOKEN}
    tags: ${env:TAGS}
    x-token: ${env:TOKEN}
    model: {name: mlp, units: ["${env:UNITS}"]}
    training: {epochs: 2}
    hooks:
      tensorboard:
      login: {token: "Bearer ${x-token}", headers: {name: "${env:TOKEN}"}, pin: "${env:PIN}"}
"""
PIN = "90817263"


@pytest.fixture
def planted(monkeypatch):
    place = Path(f"{MARKER}-folder").absolute()
    rows = (f"{row},{MARKER}{row},{row % 7}.5,{row * 37 % 11}.25" for row in range(60))
    write(place / "data.csv", "\n".join(["id,email,a,y", *rows]))
    write(place / "base.yaml", "data: {name: table, path: data.csv, target: y, ignore: email}")
    write(place / "login.py", PLUGIN)
    variables = {"PLACE": place, "TOKEN": f"{MARKER}-1", "TAGS": f"[{MARKER}]", "UNITS": 3, "PIN": PIN}
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))
    return write("c.yaml", CONFIG)


def assert_clean(*lines, code=0):
    for line in lines:
        result = cli(*line.split())
        assert result.exit_code == code, result.output
        assert (MARKER in result.output, PIN in result.output) == (False, False), result.output
    assert files_with(MARKER, PIN, under="runs") == []
    return result


@pytest.mark.slow
def test_a_run_its_fork_and_their_reports_hold_no_text_from_the_environment(planted):
    assert_clean(
        "train c.yaml --dry-run",
        "train c.yaml",
        "train c.yaml --run-dir runs/a --pause-after 1h",
        "train c.yaml --run-dir runs/a --resume",
        "resume runs/a --into runs/b training.epochs=3 hooks.login.token=x${env:TOKEN}",
        "train runs/a/config.yaml --run-dir runs/again",
        "stats runs/b --html runs/b.html --plot runs/b.svg --json",
        "compare runs --html runs/all.html --csv",
        "evaluate runs/a --json",
    )
    assert_same_run(runner.load_run("runs/again"), runner.load_run("runs/a"))
    assert runner.load_run("runs/a").stats["config"]["model"]["units"] == [3]
    Path("fail").touch()
    assert "Bearer ${TOKEN} was rejected" in assert_clean("train c.yaml --run-dir runs/c", code=1).stderr


@pytest.mark.slow
def test_nor_does_a_sweep_of_folds(planted):
    swept = "sweep.parameters.hooks.login.token=['a${env:TOKEN}','b${env:TOKEN}']"
    line = f"sweep c.yaml cross_validation=2 {swept} --run-dir runs/s --resume"
    assert_clean(line, line, "resume runs/s/trials/000 training.epochs=3 --jobs 1", "stats runs/s --html runs/s.html")
    assert json.loads(cli("stats", "runs/s", "--json").stdout)["finished"] == 2


def test_a_resume_reads_the_variables_again_and_notices_a_change(planted, monkeypatch):
    whole, paused = train(planted), train(planted, pause_at_step=1)
    monkeypatch.delenv("TOKEN")
    assert "TOKEN, which isn't stored. Set it again" in cli("resume", paused.path).stderr
    assert paused.predict({"a": [1.5]}, checkpoint="last").height == 1, "predicting needs none of them"
    monkeypatch.setenv("TOKEN", "rotated")
    refused = cli("resume", paused.path)
    assert (refused.exit_code, "TOKEN has changed" in refused.stderr) == (2, True)
    monkeypatch.setenv("PLACE", str(Path(f"{MARKER}-folder").rename("moved").absolute()))
    resume(paused, "name=${env:TOKEN}", "hooks.login={token: 'Bearer ${env:TOKEN}', headers: null}", trust=True)
    assert paused.stats["weights_sha256"] == whole.stats["weights_sha256"]
    assert {"data.path", "hooks.login.token"} <= {each["key"] for each in paused.stats["changes"]}


def test_a_relative_path_from_a_variable_leads_to_the_same_file_from_another_folder(planted, monkeypatch):
    monkeypatch.setenv("FILE", f"{MARKER}-folder/data.csv")
    paused = train(planted, "data.path=${env:FILE}", pause_at_step=1)
    monkeypatch.chdir(paused.path)
    assert resume(paused).status == "completed"


def test_only_the_changes_to_the_runs_own_code_are_kept_and_no_more_readably():
    write("mine.py", "A = 1\n")
    write(".env", "KEY=old\n")
    write("c.yaml", "plugins: mine.py\ndata: digits\nmodel: mlp\ntraining: {steps: 1}")
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "First"]):
        subprocess.run([*git, *arguments], check=True)
    write(".env", f"KEY={MARKER}\n")
    write("mine.py", "A = 2\n").chmod(0o600)
    run = train("c.yaml", run_dir="runs/a")
    assert "+A = 2" in Path("runs/a/source/uncommitted.diff").read_text()
    assert (run.stats["provenance"]["git"]["dirty"], files_with(MARKER, under="runs")) == (True, [])
    resume(run, "training.steps=2", into="runs/fork")
    files = [*filter(Path.is_file, Path("runs").rglob("*")), *Path("runs").iterdir()]
    assert [file for file in files if stat.S_IMODE(file.stat().st_mode) & 0o077] == []


def test_the_copy_of_a_frame_lacks_the_ignored_columns():
    frame = pl.DataFrame(
        {"E mail": [f"{MARKER}{row}" for row in range(40)], "a": [1.5, 2] * 20, "y": [0, 1] * 20}, strict=False
    )
    config = {"data": {"target": "y", "ignore": ["e_mail"]}, "model": "mlp", "training": {"epochs": 2}}
    run = resume(train(config, data=frame, pause_at_step=1))
    assert pl.read_parquet(run.path / "source/data_frame.parquet")["E mail"].null_count() == 40
    assert run.predict(frame).height == 40


@pytest.mark.parametrize(("is_terminal", "written"), [(True, "\\x1b[2J\\x9b\\r,a\n"), (False, "\x1b[2J\x9b\r,a\n")])
def test_a_terminal_gets_a_cells_escape_sequences_as_text(monkeypatch, is_terminal, written):
    stream = io.StringIO(newline="")
    stream.isatty = lambda: is_terminal
    monkeypatch.setattr("sys.stdout", stream)
    results_stream().write("\x1b[2J\x9b\r,a\n")
    assert stream.getvalue() == written
