from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.config import yaml_io
from runner.config.compose import compose
from runner.errors import ConfigError
from tests.helpers import write

SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=20)
LOOKALIKES = st.sampled_from(
    ["1e-3", "012", "no", "null", "None", "1_000", "<<", " a", "a ", "a,\u00a0b", "=", "~", "1:30"]
)
KEYS = st.text(max_size=8) | LOOKALIKES
VALUES = st.recursive(
    SCALARS | LOOKALIKES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3)
)


def read(text):
    return compose(write("c.yaml", text)).values


@pytest.mark.parametrize(
    ("typed", "value"),
    [("1e-3", 0.001), ("1_000", 1000), ("no", "no"), ("012", "012"), ("1:30", "1:30"), ("2024-01-02", "2024-01-02"),
     ("-.5", -0.5), ("'7'", "7"), ("True", True), ("", None), ("!!str 5", "5"), ("[1E2, on]", [100.0, "on"])],
)  # fmt: skip
def test_a_value_means_the_same_in_a_file_and_in_an_override(typed, value):
    assert repr(read(f"key: {typed}")["key"]) == repr(value)
    assert repr(compose({}, [f"key={typed}"]).values["key"]) == repr(value)


@given(VALUES)
def test_what_is_written_reads_back_the_same_in_a_file_and_in_an_override(value):
    Path("c.yaml").write_text(yaml_io.dump({"key": value}), encoding="utf-8")
    assert repr(compose("c.yaml").values["key"]) == repr(value)
    assert repr(compose({}, [f"key={yaml_io.dump(value)}"]).values["key"]) == repr(value)


@given(st.text(alphabet=st.sampled_from("ab1 :-\n[]{}&*!<|>'\"#,?.%\t=\\U"), max_size=30))
def test_any_text_gives_values_or_an_error_with_a_place(text):
    Path("c.yaml").write_text(text)
    for source, overrides, place in (("c.yaml", [], "c.yaml:"), ({"a": [1], "b": "x"}, [text], "override ")):
        try:
            assert isinstance(compose(source, overrides).values, dict)
        except ConfigError as error:
            assert str(error).startswith(place)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_encodings_and_line_endings(encoding, newline):
    Path("c.yaml").write_bytes(
        "name: café\ntraining:\n\u00a0\u00a0epochs: 3\t\n".replace("\n", newline).encode(encoding)
    )
    assert compose("c.yaml").values == {"name": "café", "training": {"epochs": 3}}


def test_merges_work_and_may_be_overridden():
    assert read("a: &a {x: 1, y: 2}\nb:\n  <<: *a\n  y: 3")["b"] == {"x": 1, "y": 3}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\na: 3", r"c.yaml:3: 'a' is given twice, here and on line 1"),
        ("a:\n\tb: 1", r"c.yaml:2: a tab .* Use spaces"),
        ("a: [1, 2\nb: 3", r"c.yaml:1: .* bracket"),
        ("a: 'text\nb: 3", r"c.yaml:1: .* quote"),
        ("a: 1\n  b: 2", r"c.yaml:2: .* indentation"),
        ("a: 1\n---\nb: 2", r"c.yaml:3: a second document"),
        ("- a", "a config is a mapping"),
    ],
)
def test_a_syntax_error_gives_the_line_and_the_cause(text, message):
    with pytest.raises(ConfigError, match=message):
        read(text)


def test_a_python_tag_runs_nothing():
    with pytest.raises(ConfigError, match="holds data only"):
        read("a: !!python/object/apply:os.mkdir [made]")
    assert not Path("made").exists()


ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}, *a{n - 1}]\n" for n in range(1, 30))
MERGES = "a0: &a0 {}\n" + "".join(f"a{n}: &a{n} {{<<: [*a{n - 1}, *a{n - 1}, *a{n - 1}]}}\n" for n in range(1, 30))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ALIASES, "once its aliases are expanded"),
        (MERGES, "once its aliases are expanded"),
        ("a: " + "[" * 5000, "levels deep"),
        ("a: &a [*a]", "refer to itself"),
        ("#" * 1_000_001, "over the limit"),
        ("extends: c.yaml", "cycle: c.yaml -> c.yaml"),
    ],
    ids=lambda value: value[:20],
)
def test_a_config_past_the_limits_is_refused(text, message):
    with pytest.raises(ConfigError, match=message):
        read(text)


def test_a_code_fence_is_passed_over_and_keeps_the_line_numbers():
    document = compose(write("c.yaml", "```yaml\na: 1\n```\n\n"))
    assert (document.values, document.place(("a",)).label) == ({"a": 1}, "c.yaml:2")


def test_bytes_that_are_no_text_are_refused_with_their_line():
    Path("c.yaml").write_bytes(b"a: 1\nb: \x81\n")
    with pytest.raises(ConfigError, match=r"c.yaml:2: .* Save the config as UTF-8"):
        compose("c.yaml")
