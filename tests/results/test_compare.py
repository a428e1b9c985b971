"""`compare`, and the pictures and reports of `compare` and `stats`."""

import csv
import io
import json
import re
import shutil
import statistics
import threading
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest
from rich.console import Console

import runner
from runner.display.live import watch
from runner.display.plots.runs import draw_run
from runner.display.terminal.comparison import print_comparison
from runner.results.comparison import compare
from tests.cli.test_commands import modules_loaded_by
from tests.helpers import SMALL, cli, resume, train

NAME = "<script>alert(1)</script> $x^$ [red]"
LABEL = "a$b$<i>"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder, fast = tmp_path_factory.mktemp("runs"), "optimizer.learning_rate=0.05"
    for seed in (0, 1):
        train(SMALL, fast, f"seed={seed}", f"name=seed{seed}", run_dir=folder / f"fast{seed}")
    odd = [f"name='{NAME}'", f"training.metrics=[{{name: accuracy, label: '{LABEL}'}}]", "hooks.lr_decay="]
    resume(train(SMALL, "optimizer.name=sgd", *odd, run_dir=folder / "=odd", pause_at_step=15))
    return folder


@pytest.fixture(autouse=True)
def runs(trained):
    shutil.copytree(trained, "runs")


def edit_record(run, change):
    file = Path(run, "run.json")
    record = json.loads(file.read_text())
    change(record)
    file.write_text(json.dumps(record))


def compared(*paths):
    return json.loads(cli("compare", *paths, "--json").stdout, parse_constant=pytest.fail)


def test_runs_are_ranked_with_seeds_grouped_and_only_what_differs():
    found = compared("runs/=odd", "runs/fast0", "runs/fast1")
    bests = [runner.load_run(f"runs/fast{seed}").best["value"] for seed in (0, 1)]
    fast, odd = found["groups"]
    assert (sorted(fast["seeds"]), odd["paths"]) == ([0, 1], ["runs/=odd"])
    assert fast["best"] == {"mean": statistics.fmean(bests), "spread": statistics.stdev(bests)}
    assert set(found["settings"]) == {
        "optimizer.name",
        "optimizer.learning_rate",
        "training.metrics",
        "hooks.lr_decay.name",
    }
    assert found == compared("runs", "runs/fast0")
    report = cli("compare", "runs").stdout
    assert re.search(rf"1  2 seeds +{statistics.fmean(bests):.4f} ±{statistics.stdev(bests):.4f} .* adam +0.05", report)
    assert re.search(r"=odd .* 30 .* completed +sgd", report)
    assert re.search("━ #1 +━ #2.*[\u2801-\u28ff]", report, re.DOTALL)
    rows = list(csv.DictReader(io.StringIO(cli("compare", *Path("runs").iterdir(), "--csv").stdout)))
    assert [(row["rank"], row["optimizer.name"]) for row in rows] == [("1", "adam"), ("1", "adam"), ("2", "sgd")]


def test_a_repeated_seed_and_edited_code_are_no_further_samples():
    for name in ("again", "edited"):
        shutil.copytree("runs/fast0", name)
    edit_record("edited", lambda record: record["config"].update(seed=7))
    Path("edited/source").mkdir(exist_ok=True)
    Path("edited/source/mine.py").write_text("")
    found = compared("runs/fast0", "runs/fast1", "again", "edited")
    assert (sorted(len(group["paths"]) for group in found["groups"]), found["settings"]) == (
        [1, 1, 2],
        ["plugins.code"],
    )


def test_runs_with_other_monitors_are_ranked_on_one_metric():
    edit_record("runs/=odd", lambda record: record["config"]["training"].update(monitor="loss"))
    assert "Some runs monitor loss. All are ranked by val_loss" in cli("compare", "runs").stderr


@pytest.mark.parametrize("damage", ["{", '{"format_version": 1}', "config", "newer"])
def test_an_unreadable_run_is_named_without_stopping_the_rest(damage):
    if damage.startswith("{"):
        Path("runs/fast1/run.json").write_text(damage)
    else:
        edit_record(
            "runs/fast1", lambda record: record.update({"config": []} if damage == "config" else {"format_version": 9})
        )
    result = cli("compare", "runs", "nowhere")
    assert (result.exit_code, "2 runs in runs" in result.stdout) == (0, True)
    assert all(name in result.stderr for name in ("runs/fast1", "nowhere"))
    assert cli("compare", "runs/fast1").exit_code == 2


@pytest.mark.parametrize("width", [80, 120])
def test_a_narrow_terminal_loses_no_setting(width):
    Path("runs/fast0").rename("runs/a-rather-long-name-20260101-120000")
    console = Console(file=io.StringIO(), force_terminal=True, color_system=None, width=width)
    print_comparison(console, compare([Path("runs")]))
    text = console.file.getvalue()
    assert max(map(len, text.splitlines())) <= width
    assert all(part in text for part in ("sgd", "0.05", "lr_decay", LABEL, "20260101-120000"))
    assert not re.search(r"=-\s", text)  # a setting that a run lacks


def test_a_run_without_a_validation_yet_is_shown_and_drawn():
    early = train(SMALL, pause_at_step=1).path
    assert re.search(rf"2  {early} +- +- +1 .* paused", cli("compare", early, "runs/fast0").stdout)
    for command in ("stats", "compare"):
        assert cli(command, early, "--html", "report.html").exit_code == 0


def test_compare_loads_nothing_slow():
    code, modules = modules_loaded_by("compare", "runs")
    assert (code, modules & {"tensorflow", "keras", "numpy", "matplotlib", "jinja2", "optuna"}) == (
        0,
        set(),
    )


def test_stats_shows_every_purpose_of_the_time():
    edit_record("runs/fast0", lambda record: record["time_spent"].update({"napping": 0.0}))
    assert "napping 0.0 s" in cli("stats", "runs/fast0").stdout


def test_the_marks_stand_at_their_steps():
    stats = runner.load_run("runs/=odd").stats
    *metrics, rate = draw_run(stats).axes
    marks = [[segment[0][0] for segment in each.get_segments()] for each in rate.collections]
    assert marks == [[stats["best"]["step"]], [10, 20, 30], [15]]
    drawn = [list(line.get_ydata()) for line in (*metrics[0].lines[:2], *rate.lines)]
    assert drawn == [[row[name] for row in stats["history"]] for name in ("loss", "val_loss", "learning_rate")]


def test_plots_come_in_three_formats_and_users_text_stays_text():
    for name, start in (("a.png", b"\x89PNG"), ("new/b.PDF", b"%PDF")):
        assert cli("compare", "runs/fast0", "--plot", name).exit_code == 0
        assert Path(name).read_bytes().startswith(start)
    cli("stats", "runs/=odd", "--plot", "c.svg")
    texts = list(ElementTree.parse("c.svg").getroot().itertext())
    assert {LABEL, "training", "validation", "best checkpoint", "rate cut", "resume"} <= set(texts)
    assert any(text.startswith(NAME) for text in texts)
    for option in ("--plot", "--html"):
        assert cli("stats", "runs/fast0", option, "runs/fast0/config.yaml").exit_code == 2


class Page(HTMLParser):
    def __init__(self, file):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(Path(file).read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name.endswith(("src", "href")) and value[0] != "#"]

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("arguments", [("stats", "runs/=odd"), ("compare", "runs")])
def test_a_report_is_one_file_with_the_config_and_provenance_and_every_text_escaped(arguments):
    assert cli(*arguments, "--html", "report.html").exit_code == 0
    page = Page("report.html")
    assert (page.tags & {"script", "i", "link", "img", "svg"}, page.links) == ({"svg"}, [])
    weights = runner.load_run("runs/=odd").stats["weights_sha256"]
    assert all(text in page.text for text in (NAME, LABEL, "batch_size: 128", "versions.tensorflow", weights))


def test_watch_follows_a_live_run_to_its_end(monkeypatch):
    turn, looked = threading.Semaphore(0), threading.Semaphore(0)

    class Waits(runner.Hook):
        def before_epoch(self, context):
            turn.release()
            assert looked.acquire(timeout=60)

    def let_an_epoch_pass(seconds):
        looked.release()
        while not turn.acquire(timeout=0.05) and training.is_alive():
            pass

    training = threading.Thread(target=lambda: train(SMALL, run_dir="live", hooks=[Waits()]))
    training.start()
    assert turn.acquire(timeout=60)
    monkeypatch.setattr(watch, "sleep", let_an_epoch_pass)
    result = cli("stats", "live", "--watch")
    training.join()
    assert re.findall(r"(?m)^epoch (\d)", result.stderr) == ["1", "2", "3"]
    assert "completed after 3 epochs" in result.stdout
