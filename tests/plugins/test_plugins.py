import json
import shutil
import sys
from pathlib import Path

import pytest

import runner
from tests.helpers import assert_same_run, cli, cli_process, resume, train, write

PLUGIN = '''
    from pathlib import Path

    import keras
    import runner
    from parts import sizes

    @runner.register_model
    def narrow(spec: runner.DataSpec, depth: int = 1) -> keras.Model:
        """As wide as the file beside me says."""
        from late import activation

        assert Path(__file__).name == "mine.py" and Path(__file__).parent.name == "project"
        hidden = [keras.layers.Dense(sizes.WIDTH, activation) for _ in range(depth)]
        stack = [keras.layers.Flatten(), *hidden, keras.layers.Dense(10)]
        return keras.Sequential([keras.Input(spec.input_shape), *stack])
'''


@pytest.fixture
def config():
    write("project/mine.py", PLUGIN)
    write("project/parts/__init__.py", "")
    write("project/parts/sizes.py", "from .base import BASE\nWIDTH = BASE")
    write("project/parts/base.py", "BASE = 6")
    write("project/late.py", "activation = 'relu'")
    write("project/unrelated.py", "raise SystemExit")
    return write(
        "project/c.yaml", "plugins: [mine.py]\ndata: digits\nmodel: narrow\ntraining: {epochs: 2, batch_size: 128}"
    )


def test_a_run_keeps_its_own_copies_and_says_when_the_originals_differ(config, capsys):
    whole, paused = train(config), train(config, pause_at_step=4)
    copies = {file.relative_to(paused.path / "source").as_posix() for file in paused.path.rglob("*.py")}
    assert copies == {"mine.py", "late.py", "parts/__init__.py", "parts/sizes.py", "parts/base.py"}
    write("project/late.py", "activation = 'tanh'")
    assert_same_run(resume(paused), whole)
    assert "late.py has been edited" in capsys.readouterr().err
    assert_same_run(train(paused.path / "config.yaml"), whole)
    assert train(config).stats["weights_sha256"] != whole.stats["weights_sha256"], "a new run applies the edit"


@pytest.mark.slow
def test_a_run_resumes_from_another_folder_after_the_originals_are_gone(config, tmp_path):
    whole, paused = train(config), train(config, pause_at_step=4)
    shutil.rmtree("project")
    assert cli_process("resume", paused.path, cwd=tmp_path.parent).returncode == 0
    assert_same_run(paused, whole)
    assert paused.load_model().count_params() == 460


def test_reload_takes_the_edit_and_records_it(config):
    run = train(config, pause_at_step=4)
    write("project/late.py", "activation = 'tanh'")
    assert cli("resume", run.path, "--reload-plugins").exit_code == 0
    assert [(each["step"], each["key"]) for each in run.stats["changes"]] == [(4, "plugins")]
    assert run.load_model().layers[1].activation.__name__ == "tanh"


def test_a_reload_that_no_longer_fits_the_checkpoint_changes_nothing(config):
    run = train(config, pause_at_step=4)
    write("project/parts/base.py", "BASE = 7")
    with pytest.raises(runner.RunnerError, match="no longer fit the checkpoint"):
        resume(run, reload_plugins=True)
    assert (run.status, resume(run).status) == ("paused", "completed")


def test_an_importable_module_and_a_computed_import_are_copied(config):
    write("project/by_name.py", "import importlib\nimportlib.import_module('mi' + 'ne')")
    write("project/by_name.yaml", "extends: c.yaml\nplugins: [by_name, json]")
    run = train("project/by_name.yaml", pause_at_step=4)
    shutil.rmtree("project")
    assert resume(run).status == "completed"


def test_a_plugin_that_the_program_has_imported_too_is_no_clash(config, monkeypatch):
    monkeypatch.syspath_prepend("project")
    import mine

    try:
        assert train(config).status == "completed"
        assert train({"data": "digits", "model": "narrow", "training": {"steps": 1}}).status == "completed"
        assert sys.modules["mine"] is mine
    finally:
        for name in ("mine", "late", "parts", "parts.sizes", "parts.base"):
            sys.modules.pop(name, None)


def test_plugins_appear_in_list_and_schema_and_are_checked(config):
    listing = cli("list", config).stdout
    assert all(text in listing for text in ("narrow", "As wide as the file beside me says.", "depth=1"))
    assert "narrow" in json.loads(cli("schema", config).stdout)["properties"]["model"]["properties"]["name"]["enum"]
    assert "Did you mean 'depth'?" in cli("train", config, "model.depht=2").stderr
    assert "narrow" not in cli("list").stdout


def test_a_clash_names_both_places(config):
    write("project/twin.py", "import runner\n\n@runner.register_model('Narrow')\ndef other(spec): ...")
    result = cli("train", config, "plugins=[project/mine.py, project/twin.py]")
    assert result.exit_code == 2
    assert "twin.py:3" in result.stderr
    assert "mine.py:7" in result.stderr


@pytest.mark.parametrize(
    ("late", "shown"), [("activation = 1 / 0", "ZeroDivisionError"), ("def broken(:", "SyntaxError")]
)
def test_an_exception_in_a_plugin_shows_only_the_users_frames(config, late, shown):
    write("project/late.py", late)
    result = cli("train", config)
    frames = [line for line in result.stderr.splitlines() if line.startswith("  File")]
    assert (result.exit_code, shown in result.stderr) == (1, True)
    assert [Path(line.split('"')[1]).name for line in frames] == ["mine.py", "late.py"]
    assert not Path("runs").exists()
    assert "building.py" in cli("train", config, "--debug").stderr
