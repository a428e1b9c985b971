"""What cells mean."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path

import polars as pl
import pytest

import runner
from runner.tables.files import text
from tests.tables import FORMAT_1_RULES, load, numbered, read_column, seconds, workbook


def values(cells, kind=None, name="a", **options):
    return read_column(f"{name};b\n" + "".join(f"{cell};x\n" for cell in cells), name, kind, **options)[0]


def features(data):
    return {each.column: each for each in data.source.preprocessor.encoder.features}


def test_a_typed_number_keeps_its_value_beside_text_with_decimal_commas():
    frame = pl.DataFrame({"a": [1.234, 5.678], "b": ["1,5", "2,25"]})
    frame.write_parquet("t.parquet")
    Path("t.jsonl").write_text(frame.write_ndjson())
    Path("t.json").write_text(frame.write_json())
    for source in (frame, Path("t.parquet"), Path("t.jsonl"), Path("t.json")):
        assert (read_column(source, "a")[0], read_column(source, "b")[0]) == ([1.234, 5.678], [1.5, 2.25])
    assert read_column(frame, "a", decimal=",")[0] == [1.234, 5.678]


@pytest.mark.parametrize("block_bytes", [10, 30, 1000])
def test_a_json_column_may_mix_numbers_and_text(block_bytes, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", block_bytes)
    content = "".join(f'{{"a": {cell}}}\n' for cell in ["null", "1.234", "2", '"1,5"', '"n/a"', '"2.000"', "2.345"])
    assert read_column(content, "a")[0] == [None, 1.234, 2, 1.5, None, 2000, 2.345]


def test_a_workbooks_column_may_mix_numbers_and_text():
    content = workbook(lambda book, sheet: sheet.write_column(0, 0, ["a", 1.234, "1.234,5", "n/a", "2.000", 3e-12]))
    assert read_column(content, "a")[0] == [1.234, 1234.5, None, 2000, 3e-12]
    assert read_column(content, "a", "category")[0][:3] == ["1.234", "1.234,5", None]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([timedelta(milliseconds=250), None, timedelta(days=1)], [0.25, None, 86_400]),
        ([time(6, 30), time(0, 0, 1, 500_000)], [23_400, 1.5]),
        ([Decimal("1.10"), Decimal("2.50")], [1.1, 2.5]),
        ([date(1969, 12, 31), None], [-86_400, None]),
        ([1e-300, float("nan"), float("inf")], [1e-300, None, None]),
        ([True, False], ["true", "false"]),
    ],
)
def test_typed_cells(cells, expected):
    assert read_column(pl.DataFrame({"a": cells, "b": "x"}), "a")[0] == expected


def test_a_typed_time_with_a_zone_is_the_local_time():
    times = pl.Series("a", [datetime(2024, 7, 1, 10)]).dt.replace_time_zone("UTC").dt.convert_time_zone("Europe/Paris")
    assert read_column(times.to_frame(), "a")[0] == [seconds(2024, 7, 1, 12)]


def test_a_workbooks_times_and_durations_are_seconds():
    def fill(book, sheet):
        sheet.write_row(0, 0, ["at", "took"])
        sheet.write_column(1, 0, [time(6, 30), time(22)], book.add_format({"num_format": "hh:mm"}))
        sheet.write_column(1, 1, [30 / 24, 0.5 / 86_400], book.add_format({"num_format": "[h]:mm:ss"}))

    assert [read_column(workbook(fill), name)[0] for name in ("at", "took")] == [[23_400, 79_200], [108_000, 0.5]]


def test_lists_are_left_out_with_a_note():
    data = load(pl.DataFrame({"tags": [[1], [2, 3]] * 10, "raw": [b"a", b"b"] * 10, "a": [0.5, 1] * 10, "y": 1.5}))
    assert list(features(data)) == ["a"]
    assert any(note.startswith("Left out: raw (holds lists") and "tags" in note for note in data.notes)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["12.50 EUR", "EUR 3", "-4EUR", "(5.5 EUR)"], [12.5, 3, -4, -5.5]),
        (["USD 1,200.50", "-USD 2", "US$3"], [1200.5, -2, 3]),
        (["1 234,5 zł", "12,5 kr", "₩300"], [1234.5, 12.5, 300]),
        (["12.3%", "-5 %", "0", "0.4"], [0.123, -0.05, 0, 0.4]),
        (["1.5", "inf", "-Infinity", "∞", "1e999"], [1.5, None, None, None, None]),
        (["ABC 123", "ABC 124"], ["ABC 123", "ABC 124"]),
        (["+", "-", "?"], ["+", "-", None]),
        (["A+", "A-", "-"], ["A+", "A-", None]),
    ],
)
def test_text_cells(cells, expected):
    assert values(cells) == expected


def test_a_bare_number_among_percentages_is_one_too_with_a_warning():
    found, report = read_column("a,b\n54%,x\n30,x\n61%,x\n", "a")
    assert found == [0.54, 0.3, 0.61]
    assert "without a % sign" in report.warnings[0]


def test_infinite_cells_are_missing_with_a_count():
    data = load(numbered("ratio,y", lambda i: f"{'inf' if i % 20 == 3 else i % 7 / 3},{i % 2}"))
    assert data.source.warnings == ["table: 3 cells are infinite in 'ratio', and read as missing."]
    assert (features(data)["ratio"].seen.high, sum(data.rows.values())) == (2, 60)


def test_numbers_with_and_without_thousands_marks_are_alike():
    data = load(numbered("a,y", lambda i: f'"1,{i % 7}00","2,00{i % 3}"' if i % 2 else f"1{i % 7}00,200{i % 3}"))
    assert (data.notes, data.source.warnings) == (["Numbers: a"], [])
    assert data.spec.classes == ["2000", "2001", "2002"]


@pytest.mark.parametrize(
    ("cells", "options", "expected"),
    [
        (["03.04.2024"], {}, (2024, 4, 3)),
        (["03.04.2024"], {"day_first": False}, (2024, 3, 4)),
        (["03.04.2024", "03.25.2024"], {}, (2024, 3, 4)),
        (["25/3/68", "1/1/45"], {}, (1968, 3, 25)),
        (["25/3/45", "1/1/68"], {}, (1945, 3, 25)),
        (["25/3/45", "1/1/31"], {}, (2045, 3, 25)),
        (["25/3/45"], {"name": "date of birth"}, (1945, 3, 25)),
        (["2024-01-14 18:00:00 CET", "2024-07-14 18:00:00 CEST"], {}, (2024, 1, 14, 18)),
        (["Sun, 14 Jan 2024 6:05 PM EST"], {}, (2024, 1, 14, 18, 5)),
        (["2024-01-14T18:00:00+01:00[Europe/Paris]"], {}, (2024, 1, 14, 18)),
        (["45360,75"], {"kind": "date"}, (2024, 3, 9, 18)),
        (["20240309"], {"kind": "date"}, (2024, 3, 9)),
    ],
)
def test_dates(cells, options, expected):
    assert values(cells, **options)[0] == seconds(*expected)


def test_typed_day_numbers_in_a_column_of_dates():
    assert read_column(pl.DataFrame({"a": [45360]}), "a", "date")[0] == [seconds(2024, 3, 9)]
    with pytest.raises(runner.DataError, match="row 1: '7' in the column 'a' is not a date"):
        read_column(pl.DataFrame({"a": [7]}), "a", "date")


def test_the_rules_of_format_1():
    assert values(["12%"], rules=FORMAT_1_RULES) == [12]
    assert values(["03.04.68"], rules=FORMAT_1_RULES, day_first=False) == [seconds(2068, 4, 3)]
    assert values(["+", "-"], rules=FORMAT_1_RULES) == ["+", None]
    assert read_column(pl.DataFrame({"a": [timedelta(seconds=1.5)]}), "a", rules=FORMAT_1_RULES)[0] == [1]


@pytest.mark.parametrize("other", ["+", "x"])
def test_a_minus_can_be_a_class(other):
    data = load(numbered("a,y", lambda i: f"{i % 7},{[other, '-'][i % 2]}"))
    assert (set(data.spec.classes), sum(data.rows.values())) == ({other, "-"}, 60)


def test_spellings_of_true_are_one_category_and_one_class():
    data = load(numbered("a,y", lambda i: f"{['True', 'False', 'TRUE', '0'][i % 4]},{['yes', 'no', 'YES'][i % 3]}"))
    assert (data.spec.input_shape, data.spec.classes) == ((2,), ["no", "yes"])


MARKED = numbered(
    "age,town,y", lambda i: f"{['unknown', '-999.0', 20, 30, 40][i % 5]},{['Unknown', 'a'][i % 2]},{i % 3}"
)


def test_a_word_among_numbers_names_the_setting():
    with pytest.raises(runner.DataError, match=r"table:2: 'unknown' .* set data.missing=\['unknown'\]"):
        load(MARKED)


def test_further_marks_of_a_missing_cell_apply_to_all_columns_or_to_some():
    everywhere = features(load(MARKED, missing=["unknown", -999]))
    assert (everywhere["age"].seen.low, set(everywhere["town"].categories)) == (20, {"", "a"})
    by_column = features(load(MARKED, missing={"Age": "unknown"}))
    assert (by_column["age"].seen.low, set(by_column["town"].categories)) == (-999, {"Unknown", "a"})
    assert sum(load(MARKED, missing={"age": "unknown", "y": 2}).rows.values()) == 40
    with pytest.raises(runner.ConfigError, match="no column 'agee'"):
        load(MARKED, missing={"agee": "unknown"})


def test_marks_apply_to_typed_cells():
    frame = pl.DataFrame({"a": [-999, 1], "b": [datetime(1900, 1, 1), datetime(1970, 1, 1)]})
    assert [read_column(frame, name, missing=["-999", "1900-01-01"])[0] for name in "ab"] == [[None, 1], [None, 0]]


def test_a_metric_for_numbers_on_ratings_names_the_task():
    load(numbered("a,y", lambda i: f"{i % 7},{i % 5 + 1}"))
    config = {"data": {"name": "table", "path": "table", "target": "y"}, "model": "mlp"}
    with pytest.raises(runner.ConfigError, match=r"rmse is for numbers.* 5 classes. Set data.task=regression"):
        runner.train(config, "run", ["training.metrics=[rmse]"], quiet=True)
