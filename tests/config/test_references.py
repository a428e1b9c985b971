import json
import textwrap
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from runner.config import yaml_io
from runner.config.compose import compose
from runner.config.sections import check_config
from runner.config.stored import document_from_json, document_to_json
from runner.config.sweep import read_sweep
from runner.errors import ConfigError
from runner.rundir.migration import migrate
from tests.helpers import write

BASE = "data: digits\nmodel: mlp\n"


def read(text, *overrides):
    return compose(write("c.yaml", text), overrides).values


def checked(file, *overrides):
    document = compose(file, overrides)
    with document.placing_errors():
        return check_config(document).with_secrets()


def sweep_of(text, *overrides):
    return read_sweep(compose(write("c.yaml", BASE + textwrap.dedent(text)), overrides, expand=False))


@pytest.mark.parametrize("value", [3, 0.5, True, None, "7", [1, [2]], {"k": {"j": 1}}])
def test_a_whole_reference_keeps_its_type(value):
    values = read(f"a: ${{b}}\nb: '${{c.d}}'\nc: {{d: {yaml_io.dump_inline(value)}}}")
    assert repr(values["a"]) == repr(value)


@pytest.mark.parametrize(
    ("typed", "text"),
    [("v${x.n}-${x.list.1}-${ x.list[0] }", "v1.10-b-a"), ("${model} on ${data}", "mlp on digits"),
     ("$${x.n}", "${x.n}"), ("$${env:HOME}", "${env:HOME}"), ("${HOME}/${x.other}", "${HOME}/${x.other}"),
     ("${training.nothing}", "${training.nothing}"), ("${x.list.2}", "${x.list.2}"), ("$5 ${} ${", "$5 ${} ${"),
     ("${x.escaped}", "${x.n}"), ("!!str ${x.n}", "${x.n}")],
)  # fmt: skip
def test_text_takes_values_as_typed_and_keeps_what_names_no_setting(typed, text):
    assert read(f"{BASE}name: {typed}\nx: {{n: 1.10, list: [a, b], escaped: '$${{x.n}}'}}")["name"] == text


def test_references_see_overrides_and_the_file_that_extends():
    write("base.yaml", "name: ${x}-${y}\nx: 1\ny: 1")
    assert read("extends: base.yaml\nx: 2", "y=${z}", "z=3")["name"] == "2-3"
    assert compose({"a": "${b}", "b": 1}, ["b=[2]"]).values["a"] == [2]


@pytest.mark.parametrize(
    ("typed", "variable", "value"),
    [("${env:V}", "8", 8), ("${env:V}", "1e-3", 0.001), ("${env:V}", "[8, 4]", [8, 4]), ("${env:V,5}", "", ""),
     ("${env:V}", "a: #b", "a: #b"), ("${env:V}", "${b}", "${b}"), ("n${env:V}", "007", "n007"),
     ("${env:V,5}", None, 5), ("${env:V, a,b}", None, "a,b"), ("${env:V,}", None, ""), ("${env:V,null}", None, None),
     ("${env:V,'5'}", None, "5"), ("${env:V,${b}}", None, 2), ("${env:V,${env:UNSET}}", "1", 1)],
)  # fmt: skip
def test_an_environment_variable_or_its_default(typed, variable, value, monkeypatch):
    monkeypatch.delenv("V", raising=False) if variable is None else monkeypatch.setenv("V", variable)
    assert repr(read(f"a: {typed}\nb: 2")["a"]) == repr(value)


def test_a_setting_that_wants_text_gets_a_variable_as_typed(monkeypatch):
    monkeypatch.setenv("V", "1.10")
    assert checked(write("c.yaml", BASE + "name: ${env:V}"))["name"] == "1.10"


@pytest.mark.parametrize(
    ("key", "default"),
    [("seed", 0), ("training.batch_size", 32), ("training.epochs", 20), ("model.units", [128, 64]),
     ("model.units.1", 64), ("data.split_seed", 0), ("optimizer.name", "adam"), ("optimizer.schedule.warmup_steps", 0),
     ("hooks.early_stopping.patience", None), ("hooks.checkpoint.keep", None)],
)  # fmt: skip
def test_a_setting_that_is_left_out_gives_the_default_that_the_run_uses(key, default):
    file = write("c.yaml", f"{BASE}hooks: {{early_stopping: true}}\nx-it: ${{{key}}}")
    used = checked(file)
    for name in key.split("."):
        used = used[int(name) if name.isdecimal() else name]
    assert compose(file).values["x-it"] == used
    assert default in (None, used)


@pytest.mark.parametrize(
    ("key", "overrides"),
    [("optimizer.learning_rate", []), ("optimizer.beta_1", []), ("training.threads", []), ("training.monitor", []),
     ("training.epochs", ["training.steps=5"]), ("model.width", ["model=from_a_plugin"]), ("name", [])],
)  # fmt: skip
def test_a_default_that_is_known_only_later_is_refused(key, overrides):
    with pytest.raises(ConfigError, match=rf"c.yaml:3: x-it: .* {key} isn't set.* Set it in the config"):
        read(f"{BASE}x-it: at-${{{key}}}", *overrides)


def test_a_whole_section_can_be_a_reference_and_still_be_overridden():
    write("base.yaml", """
        x-model: {name: mlp, units: [4], dropout: 0.1}
        x-optimizer: {name: sgd, schedule: cosine}
        x-training: {epochs: 3, batch_size: 8}
        name: ${model.dropout}-${training.epochs}
        data: digits
        model: ${x-model}
        optimizer: ${x-optimizer}
        training: ${x-training}
    """)  # fmt: skip
    config = checked(write("c.yaml", "extends: base.yaml\ntraining: {batch_size: 16}"), "model.units=[9]")
    assert (config["name"], config["model"]["units"], config["training"]["batch_size"]) == ("0.1-3", [9], 16)
    assert config["optimizer"]["schedule"]["name"] == "cosine"


def doubling(first, template):
    return f"a0: {first}\n" + "".join(f"a{n}: {template.replace('@', f'${{a{n - 1}}}')}\n" for n in range(1, 70))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: ${b}\nb: x${c}\nc: ${a}", "c.yaml:3: c: the references form a cycle: a -> b -> c -> a"),
        ("a:\n  b: ${a}", "c.yaml:2: a.b: the references form a cycle"),
        ("a: 1\nb: ${env:NOT_SET_HERE}", r"c.yaml:2: b: .* NOT_SET_HERE is not set.*\$\{env:NOT_SET_HERE,DEFAULT\}"),
        ("a: ${env:HOME:-x}", r"c.yaml:1: a: write .* \$\{env:NAME,default\}"),
        ("a: ${env:HOME", r"c.yaml:1: a: write an environment variable"),
        ("a: {b: 1}\nc: x${a}", "c.yaml:2: c: .* names a mapping"),
        ("a: 1\nb: {c: ${a}}", "c.yaml:2: .* put a reference in quotes"),
        ("seed: 1\nextends: ${seed}.yaml", "c.yaml:2: extends can refer to .* not to a setting"),
        (doubling("xx", "@@"), r"c.yaml:\d+: a\d+: references add more than"),
        (doubling("1", "['@', '@']"), r"c.yaml:\d+: a[\d.]+: references add more than"),
        (doubling("1", "['@']"), r"c.yaml:\d+: .* 50 levels deep"),
        ("z: ${a69}\n" + doubling("1", "@"), r"c.yaml:\d+: .* chain of references"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_reference_is_an_error_with_its_line(text, message):
    with pytest.raises(ConfigError, match=message):
        read(text)


def test_a_wrong_value_is_reported_where_it_is_used():
    with pytest.raises(ConfigError, match=r"c.yaml:4: training.epochs should be a whole number.* names no setting"):
        checked(write("c.yaml", BASE + "training:\n  epochs: ${x-epoch}\nx-epochs: 3"))


PIECES = st.sampled_from(["${", "}", "$", "a", "b", "model", "name", "training", ".", "0", "env:", ",", "'", "/"])
TEXTS = st.lists(PIECES, max_size=8).map("".join) | st.sampled_from(["${a}", "${b}", "${b.0}", "${model}", "${c}"])


@given(TEXTS, TEXTS, TEXTS, TEXTS)
def test_any_references_give_values_that_are_never_expanded_again_or_an_error(a, b, model, name):
    try:
        values = compose({"a": a, "b": [b], "model": model, "c": {"name": name, "k": 1}}).values
    except ConfigError as error:
        assert str(error).startswith("config: ")
        return
    text = yaml_io.dump(values)
    assert compose(write("stored.yaml", text)).values == values == yaml.safe_load(text)


@pytest.mark.parametrize(
    ("typed", "overrides", "path"),
    [("${x-root}", [], "shared/files"), ("${x-root}/t.csv", [], "shared/files/t.csv"),
     ("${x-root}/t.csv", ["x-root=here"], "here/t.csv"), ("${x-root}.csv", [], "own/files.csv"),
     ("in/${x-root}", [], "own/in/files"), ("${env:ROOT}/t.csv", [], "typed/t.csv"),
     ("${env:UNSET,near}/t.csv", [], "own/near/t.csv")],
)  # fmt: skip
def test_a_relative_path_starts_from_where_its_first_folder_was_written(typed, overrides, path, monkeypatch):
    monkeypatch.setenv("ROOT", "typed")
    monkeypatch.setenv("BASES", "shared")
    write("shared/base.yaml", "x-root: files\nmodel: mlp")
    file = write("own/c.yaml", f"extends: ${{env:BASES}}/base.yaml\ndata:\n  name: arrays\n  path: {typed}")
    assert checked(file, *overrides)["data"]["path"] == str(Path(path).resolve())


@pytest.mark.parametrize(("name", "record"), [("config.yaml", "run.json"), ("best.yaml", "sweep.json")])
def test_a_stored_config_of_format_1_is_not_expanded(name, record):
    file = write(f"old/{name}", "seed: 1\nname: ${seed} $${env:UNSET}")
    write(f"old/{record}", '{"of": "another tool"}')
    assert compose(file).values["name"] == "1 ${env:UNSET}"
    write(f"old/{record}", next((Path(__file__).parents[1] / "released").rglob(record)).read_text())
    assert compose(file).values["name"] == "${seed} $${env:UNSET}"
    extending = read(f"extends: {file}\nx: ${{seed}}", "y=${name}")
    assert (extending["x"], extending["y"]) == (1, "${seed} $${env:UNSET}")


SWEEP = """
    name: ${model.name}-${training.batch_size}-${env:TAG}
    x-rate: ${optimizer.learning_rate}
    x-units: ${model.units}
    optimizer:
      min_learning_rate: ${x-rate}
    x-space:
      optimizer.learning_rate: [0.1, '${env:RATE,0.2}']
      model.name: [mlp, cnn]
    sweep:
      parameters: ${x-space}
"""


def test_references_follow_each_trial_and_a_variable_that_was_unset_stays_so(monkeypatch):
    monkeypatch.setenv("TAG", "first")
    stored = json.dumps(document_to_json(sweep_of(SWEEP).document))
    assert "first" not in stored
    monkeypatch.setenv("RATE", "0.9")
    sweep = read_sweep(document_from_json(json.loads(stored)))
    assert (sweep.name, sweep.space["optimizer.learning_rate"]) == (None, [0.1, 0.2])
    for model, rate, units in (("mlp", 0.1, [128, 64]), ("cnn", 0.2, [128])):
        trial = sweep.document_at({"optimizer.learning_rate": rate, "model.name": model}).values
        found = (trial["name"], trial["optimizer"]["min_learning_rate"], trial["x-units"])
        assert found == (f"{model}-32-first", rate, units)


def test_the_sweep_section_cannot_refer_to_a_swept_setting():
    with pytest.raises(ConfigError, match=r"c.yaml:4: .* can't refer to a swept setting"):
        sweep_of("seed: 1\nsweep: {parameters: {seed: [1, 2], training.epochs: ['${seed}', 5]}}")


def test_a_sweep_of_format_1_keeps_its_text():
    document = compose({"name": "${seed}", "sweep": {"parameters": {"seed": [1, 2]}}}, stored=True)
    stored = {
        key: value for key, value in document_to_json(document).items() if key not in ("templates", "environment")
    }
    migrate({"document": stored, "checked": {}}, "sweep")
    assert read_sweep(document_from_json(stored)).document_at({"seed": 2}).values["name"] == "${seed}"
