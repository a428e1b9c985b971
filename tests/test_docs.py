"""The docs' code runs, their configs are valid, and their links lead somewhere."""

import re
from pathlib import Path

import pytest

from runner.config.compose import compose
from runner.config.sections import check_structure
from tests.helpers import ROOT, cli, train, write

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


def test_the_code_on_extending_runs(capsys):
    page = ROOT / "docs/extending.md"
    plugin, script = blocks(page, "python")
    write("mine.py", plugin)
    write("spirals.yaml", blocks(page, "yaml")[0])
    names = {}
    exec(script, names)
    assert (names["run"].status, len(names["losses"])) == ("completed", 1)
    assert "val_sure" in names["run"].history[-1]
    assert "so far: 100 " in capsys.readouterr().out


def test_the_script_on_fit_runs():
    names = {}
    exec(blocks(ROOT / "docs/fit.md", "python")[0], names)
    assert names["history"].run.path == Path("runs/mine").absolute()
    assert len(names["history"].history["val_accuracy"]) == len(names["history"].run.history) > 3


def test_the_source_on_architecture_trains_predicts_and_exports():
    page = ROOT / "docs/architecture.md"
    write("words.py", blocks(page, "python")[0])
    write("words.txt", "".join(f"{'x' * size},{'long' if size > 10 else 'short'}\n" for size in [*range(1, 21)] * 5))
    run = train(write("words.yaml", blocks(page, "yaml")[0]), "optimizer.learning_rate=0.02")
    rows = cli("predict", run.path, write("new.txt", f"xy\n{'x' * 18}\n")).stdout.splitlines()
    assert [row.split(",")[:2] for row in rows[1:]] == [["xy", "short"], ["x" * 18, "long"]]
    assert "new.txt:1: write a word, a comma and a label." in cli("evaluate", run.path, "new.txt").stderr
    for name in ("served", "model.keras"):
        result = cli("export", run.path, name)
        assert ("word: string [rows, 1]" in result.stdout, "warning" in result.stderr) == (True, False), result.stderr


@pytest.mark.parametrize("text", [text for page in PAGES for text in blocks(page, "yaml")], ids=lambda text: text[:20])
def test_each_config_is_valid(text):
    assert check_structure(compose(write("c.yaml", text)), pytest.fail).batch_size > 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = Path(page.parent, file or page.name).read_text(errors="replace")  # it may be a picture
        headings = [
            re.sub(r"[^\w -]", "", line).lower().replace(" ", "-") for line in re.findall(r"(?m)^#+ (.*)", text)
        ]
        assert not anchor or anchor in headings, f"{file}#{anchor}"
