"""The working directory of a trial."""

import os
import shutil
from contextlib import chdir
from pathlib import Path

from runner.script.overlay import overlay
from tests.helpers import write


def contents(folder):
    return {str(each.relative_to(folder)): each.read_text() for each in folder.rglob("*") if each.is_file()}


def test_a_script_finds_all_files_and_changes_none_of_the_users():
    real, own = Path("project").absolute(), Path("own").absolute()
    for number in range(600):
        write(real / f"data/class{number % 2}/{number}.txt", "row")
    for name in ("src/log.txt", "src/old/a.txt", "src/model.txt", "data/cache.txt"):
        write(real / name, "mine")
    before = contents(real)
    with overlay(own, real, real / "src"), chdir(own / "src"):
        assert sum(len(files) for _, _, files in os.walk("../data")) == 601
        Path("../data/cache.txt").write_text("new")
        assert len(list(Path("../data").rglob("*.txt"))) == 601
        with Path("log.txt").open("a") as log:
            log.write(" more")
        shutil.rmtree("old")
        Path("draft").write_text("saved")
        Path("draft").replace("model.txt")
    assert contents(real) == before
    assert contents(own) == {"data/cache.txt": "new", "src/log.txt": "mine more", "src/model.txt": "saved"}
