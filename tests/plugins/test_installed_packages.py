import sys

import pytest

from runner.config.compose import compose
from runner.config.plugin_list import snapshot_plugins
from runner.plugins.loading import load_plugins
from tests.helpers import write

PACKAGE = {
    "vendored/__init__.py": "import pkgutil\nfrom . import part\nWORD = pkgutil.get_data(__name__, 'word.txt')",
    "vendored/part.py": "",
    "vendored/word.txt": "hello",
}


@pytest.fixture(autouse=True)
def forget_the_package():
    yield
    for name in ("vendored", "vendored.part"):
        sys.modules.pop(name, None)


def install(folder):
    """What `pip install --target FOLDER` leaves."""
    for name, text in PACKAGE.items():
        write(f"{folder}/{name}", text)
    write(f"{folder}/vendored-1.0.dist-info/RECORD", "".join(f"{name},,\n" for name in PACKAGE))


def load(plugin):
    snapshot = snapshot_plugins(compose(write("project/c.yaml", f"plugins: [{plugin}]")))
    load_plugins(snapshot)
    return snapshot


@pytest.mark.parametrize("target", ["libraries", "project"])
def test_a_package_installed_into_any_folder_is_imported_and_not_copied(target, monkeypatch):
    install(target)
    monkeypatch.syspath_prepend("libraries")
    write("project/helper.py", "")
    write("project/mine.py", "import helper\nimport vendored.part\nWORD = vendored.WORD")
    assert set(load("mine.py").modules) == {"mine", "helper"}
    assert sys.modules["mine"].WORD == b"hello"


def test_a_plugin_that_is_installed_beside_the_config_is_found_by_its_name():
    install("project")
    assert load("vendored.part").entries == ["vendored.part"]
    assert sys.modules["vendored"].WORD == b"hello"
