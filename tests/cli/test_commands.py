import csv
import io
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import runner
from runner.cli.running import parse_duration
from tests.helpers import SMALL, cli, copy_of, train, write


@pytest.fixture
def config():
    return write("small.yaml", yaml.safe_dump(SMALL))


def modules_loaded_by(*arguments):
    """Runs the command in a new process. Returns its exit code, and the top-level modules that it imported."""
    script = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); from runner.cli import main; main()"
    result = subprocess.run([sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True)
    return result.returncode, set(result.stdout.splitlines()[-1].split())


def test_train_writes_a_whole_folder_and_plain_lines(config):
    result = cli("train", config, "training.epochs=2")
    (folder,) = Path("runs").iterdir()
    assert result.exit_code == 0
    assert re.fullmatch(r"small-\d{8}-\d{6}", folder.name)
    assert {"config.yaml", "run.json", "stats.json", "metrics.jsonl", "checkpoints"} <= {
        p.name for p in folder.iterdir()
    }
    assert len(re.findall(r"(?m)^epoch \d  step \d+  loss .* val_accuracy", result.stderr)) == 2
    assert "\x1b" not in result.output
    assert re.search(rf"small completed.*\nbest .*\ntest .* accuracy .*\nlook +runner stats {folder}", result.stdout)
    record = json.loads((folder / "run.json").read_text())
    assert (record["format_version"], record["status"]) == (3, "completed")
    assert record["versions"]["tensorflow"].startswith("2.")
    assert runner.TrainingStats().load(folder / "stats.json").global_step == 20


def test_stats_as_json_csv_and_a_report():
    run = train(SMALL, "hooks.lr_decay=")
    stats = json.loads(cli("stats", run.path, "--json").stdout, parse_constant=pytest.fail)
    assert stats == run.stats
    assert (stats["step"], stats["epochs_completed"], stats["monitor"], stats["seconds_to_target"]) == (
        30,
        3,
        "val_loss",
        None,
    )
    assert list(stats["history"][0]) == "epoch step loss accuracy val_loss val_accuracy learning_rate seconds".split()  # noqa: SIM905
    assert stats["checkpoints"][0] == {"step": 10, "path": "checkpoints/step-00000010"}
    rows = csv.DictReader(io.StringIO(cli("stats", run.path, "--csv").stdout))
    assert [float(row["val_loss"]) for row in rows] == [row["val_loss"] for row in stats["history"]]
    report = cli("stats", run.path).stdout
    assert re.search("[\u2801-\u28ff]", report)
    assert "learning rate 0.001 → 0.00096" in report


def test_users_text_stays_text(config):
    result = cli("train", config, 'name="[red]x[/] :smile: \\e[2J"', "training.metrics=[{name: f1, label: '=1+1'}]")
    (folder,) = Path("runs").iterdir()
    for output in (result.stdout, cli("stats", folder).stdout):
        assert "[red]x[/] :smile: \\x1b[2J completed" in output
    assert ",'=1+1," in cli("stats", folder, "--csv").stdout


def test_quick_commands_and_early_errors_never_load_tensorflow(config, small):
    run = copy_of(small)
    expected = {
        ("--help",): 0,
        ("--version",): 0,
        ("list",): 0,
        ("stats", run.path): 0,
        ("resume", run.path): 0,
        ("train", config, "model.unitz=3"): 2,
        ("train", config, "data={name: arrays, path: gone.npz}"): 2,
        ("train", config, f"plugins={write('p.py', 'import keras')}", "hooks.early_stopping.patince=3"): 2,
    }
    for arguments, code in expected.items():
        found, modules = modules_loaded_by(*arguments)
        assert (found, modules & {"tensorflow", "keras"}) == (code, set()), arguments
        assert arguments[0] != "stats" or "numpy" not in modules
    assert not Path("runs").exists()


def test_importing_the_package_loads_no_tensorflow():
    script = "import runner, sys; [getattr(runner, name) for name in runner.__all__]; sys.exit('keras' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_a_dry_run_shows_the_plan_and_writes_nothing(config, tmp_path):
    result = cli("train", config, "--dry-run")
    assert result.exit_code == 0
    assert all(text in result.stdout for text in ("beta_1: 0.9", "610 parameters", "1,257 train", "Dense"))
    assert list(tmp_path.iterdir()) == [tmp_path / config]


def test_init_never_overwrites():
    write("config.yaml", "mine")
    assert (cli("init").exit_code, Path("config.yaml").read_text()) == (2, "mine")
    assert cli("init", "--output", "other/c.yaml").exit_code == 0


def test_pause_after_pauses_with_75_and_resume_finishes(config):
    assert cli("train", config, "--run-dir", "run", "--pause-after", "0.001s").exit_code == 75
    assert cli("resume", "run", "--quiet").stderr == ""
    assert runner.load_run("run").status == "completed"


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), ("3h50m", 13800), ("1.5H", 5400), ("0:01:30", 90), ("2 min", 120)]
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "smal.yaml"], "Did you mean small.yaml?"),
        (["train", "small.yaml", "epochs"], "write it as KEY=VALUE"),
        (["train", "small.yaml", "--resume"], "needs --run-dir"),
        (["train", "small.yaml", "--pause-after", "soon"], "such as 90s"),
        (["train", "small.yaml", "--run-dir", "."], "isn't empty and holds no run"),
        (["resume", "."], "holds no run"),
        (["stats", "nowhere"], "holds no run"),
    ],
)
def test_bad_usage_exits_2_and_leaves_nothing(config, arguments, message, tmp_path):
    result = cli(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr
    assert list(tmp_path.iterdir()) == [tmp_path / config]
