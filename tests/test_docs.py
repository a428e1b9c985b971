"""The docs' code runs, their configs are valid, and their links lead somewhere."""

import re
from pathlib import Path

import pytest

import runner
from runner.config.compose import compose
from runner.config.plugin_list import snapshot_code
from runner.config.script import check_script
from runner.config.sections import check_structure
from tests.helpers import ROOT, write

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


def test_the_code_on_extending_runs(capsys):
    page = ROOT / "docs/extending.md"
    plugin, script = blocks(page, "python")[0], blocks(ROOT / "docs/python.md", "python")[0]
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


def test_the_loop_on_scripts_runs():
    exec(blocks(ROOT / "docs/scripts.md", "python")[0], {})
    history = runner.load_run("runs/loop").history
    assert (len(history), history[-1]["loss"] < 0.1 * history[0]["loss"]) == (5, True)


@pytest.mark.parametrize("text", [text for page in PAGES for text in blocks(page, "yaml")], ids=lambda text: text[:20])
def test_each_config_is_valid(text):
    document = compose(write("c.yaml", text))
    if document.has("script"):
        write("train.py", "")
        assert check_script(document, snapshot_code(document), print).flags
    else:
        assert check_structure(document, pytest.fail).batch_size > 0


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = Path(page.parent, file or page.name).read_text(errors="replace")  # it may be a picture
        headings = [
            re.sub(r"[^\w -]", "", line).lower().replace(" ", "-") for line in re.findall(r"(?m)^#+ (.*)", text)
        ]
        assert not anchor or anchor in headings, f"{file}#{anchor}"
