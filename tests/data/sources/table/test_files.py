"""Getting the cells out of a file."""

import re
from pathlib import Path

import polars as pl
import pytest

import runner
from runner.tables.files import text
from runner.tables.files.reader import read_table
from runner.tables.options import ReadOptions
from runner.tables.settings import Dialect
from tests.helpers import cli
from tests.tables import FORMAT_1_RULES, load, numbered, read_column, save, workbook

PLAIN = numbered("a,b,y", lambda i: f"{i % 7},{i % 5}.5,{i % 2}")


def table(content, expected=(), **dialect):
    return read_table(Path(save("table", content)), ReadOptions(Dialect(**dialect), expected=expected))


def with_line(content, number, line):
    lines = content.split("\n")
    return "\n".join([*lines[: number - 1], line, *lines[number - 1 :]])


def test_a_short_row_that_begins_with_a_hash_is_a_short_row():
    for content in (PLAIN, numbered("a,b,y", lambda i: f"# {i % 3},1,{i % 2}")):
        with pytest.raises(runner.DataError, match=r"table:7: this row has 2 cells.*data.skip_rows=\[7\]"):
            load(with_line(content, 7, "#3,1" if content is PLAIN else "# 3,1"))


def test_a_comment_is_passed_over_with_a_note():
    data = load(with_line(PLAIN, 7, "# checked, so far"))
    assert data.fingerprint.splits == load(PLAIN).fingerprint.splits
    assert "skipped comment lines" in data.notes[0]


def test_columns_of_one_name_are_told_apart():
    found = table("score,score,score_2,score,y\n1,2,3,4,5\n", ["y"])
    assert found.cells.row(0, named=True) == {"score": "1", "score_3": "2", "score_2": "3", "score_4": "4", "y": "5"}
    assert "Numbers: a, a_2" in load(PLAIN.replace("b", "a")).notes


@pytest.mark.parametrize("second", ["How far?,How long?,Would you pay?", "km,minutes,", 'Q1,"Two\nlines",Q3'])
def test_a_second_header_is_passed_over_with_a_note(second):
    data = load(with_line(PLAIN, 2, second))
    assert data.fingerprint.splits == load(PLAIN).fingerprint.splits
    assert "skipped line 2" in data.notes[0]


def test_a_doubtful_second_header_names_the_setting_which_then_works():
    content = with_line(PLAIN, 2, "km,,1")
    with pytest.raises(runner.DataError, match=r"table:2: 'km' .* data.skip_rows=\[2\]"):
        load(content)
    assert load(content, skip_rows=2).fingerprint.splits == load(PLAIN).fingerprint.splits


def test_skip_rows_counts_from_1_in_every_format():
    frame = pl.DataFrame({"a": [1, 2, 3]})
    sheet = workbook(lambda book, sheet: sheet.write_column(1, 1, ["a", 1, 2, 3]))
    for source, line in ((frame, 2), (frame.write_ndjson(), 2), (frame.write_csv(), 3), (sheet, 4)):
        assert read_column(source, "a", skip_rows=[line])[0] == [1, 3]


def test_a_file_of_text_without_a_header_is_noticed():
    content = numbered("colour,size,y", lambda i: f"{['red', 'blue'][i % 2]},{'SML'[i % 3]},{'pq'[i // 30]}")
    assert table(content).cells.columns == ["colour", "size", "y"]
    headerless = table(content.partition("\n")[2])
    assert (headerless.dialect.header, len(headerless)) == (False, 60)


def test_merged_cells_have_their_value_in_each_row():
    def fill(book, sheet):
        sheet.merge_range("B1:D1", "A title")
        sheet.merge_range("B2:B3", "group")
        sheet.write_row("C3", ["size", "y"])
        sheet.merge_range("B4:B5", "north")
        sheet.merge_range("B7:B8", "south")
        sheet.merge_range("C4:C6", 1.5)
        sheet.write_column("D4", [1, 2, 3, 4, 5])

    assert table(workbook(fill), ["y"]).cells.to_dict(as_series=False) == {
        "group": ["north", "north", None, "south", "south"],
        "size": [1.5, 1.5, 1.5, None, None],
        "y": [1, 2, 3, 4, 5],
    }


def test_a_folder_of_parquet_parts_is_one_table_with_the_columns_in_its_names():
    frame = pl.DataFrame({"town": ["New York"] * 20 + ["Oslo"] * 20, "year": [9, 10] * 20}).sort("town", "year")
    frame = frame.with_columns(a=pl.int_range(40) % 7, y=pl.int_range(40) % 3 / 2)
    frame.write_parquet("parts", partition_by=["town", "year"])
    Path("parts/_SUCCESS").touch()
    data = load(Path("parts"))
    assert data.fingerprint.splits == load(frame).fingerprint.splits
    assert len(data.fingerprint.files) == 4
    assert cli("init", "parts", "--target", "y").exit_code == 0
    frame.rename({"a": "b"}).write_parquet("parts/other.parquet")
    with pytest.raises(runner.DataError, match="not parts of one table: only one has the column 'a'"):
        load(Path("parts"))


TOWNS = numbered("town,y", lambda i: f"{['Köln', 'Nîmes'][i % 2]},{i % 3}")


def test_a_stray_byte_in_utf_8_costs_only_its_own_character():
    content = TOWNS.encode() + b"Caf\xe9,1\n"
    towns, report = read_column(content, "town")
    assert (towns[0], towns[-1]) == ("Köln", "Caf\ufffd")
    assert "table:62: the byte 0xE9" in report.warnings[0]


def test_another_encoding_is_named_however_late_its_first_accent_comes():
    towns, report = read_column(("town,y\n" + "Oslo,1\n" * 20_000 + "Köln,2").encode("cp1252"), "town")
    assert (towns[-1], report.warnings) == ("Köln", [])
    assert "is read as Windows-1252" in report.notes[0]


@pytest.mark.parametrize("codec", ["utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"])
def test_the_sample_for_the_encoding_may_end_inside_a_character(codec, monkeypatch):
    for size in range(100, 132, 4):
        monkeypatch.setattr(text, "_SAMPLE_BYTES", size)
        assert read_column(("name,mood\n" + "Zoë,🙂\n" * 20).encode(codec), "mood")[0] == ["🙂"] * 20


def test_a_file_in_no_known_encoding_is_refused_but_by_a_run_of_format_1():
    content = "town,y\nÁvila,1\n".encode() + b"Caf\xe9,1\n\x81,0\n"
    with pytest.raises(runner.DataError, match=r"For another encoding, set data\.encoding"):
        read_column(content, "town")
    towns = read_column(content, "town", rules=FORMAT_1_RULES)[0]
    assert towns == [line[:-2] for line in content.decode("cp1252", errors="replace").splitlines()[1:]]


def test_a_given_encoding_is_used_or_refused():
    assert read_column(b"town,y\n" + "Київ".encode("cp1251") + b",1", "town", encoding="cp1251")[0] == ["Київ"]
    (warning,) = read_column(TOWNS.encode("cp1252"), "town", encoding="utf-8")[1].warnings
    assert re.match(r"table:2: the byte 0xF6 is not valid in utf-8, so it and \d+ more .* set data.encoding", warning)
    with pytest.raises(runner.ConfigError, match="no text encoding 'utf-9'"):
        load(TOWNS, encoding="utf-9")


def test_a_name_that_looks_like_a_pattern_is_a_name():
    content = PLAIN.replace("a,b,y", "^a$,*,^y$")
    for source in (content, pl.read_csv(content.encode())):
        assert load(source, "^y$").spec.input_shape == (2,)


def test_json_lines_may_have_comments_and_a_code_fence():
    assert read_column('```json\n// sales\n{"a": 1}\n\n{"a": 2}\n```\n', "a")[0] == [1, 2]


def test_stray_quotes_are_forgiven():
    found = table('a,b\n5" pipe, "x, y"\n"z" ,6"\n', ["a"])
    assert found.cells.rows() == [('5" pipe', "x, y"), ("z ", '6"')]


def test_an_error_in_a_later_block_has_its_line(monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 64)
    content = with_line(with_line(PLAIN, 50, "big,1,1"), 3, '1,"2\n\n",1')
    with pytest.raises(runner.DataError, match="table:53: 'big'"):
        load(content.replace("\n", "\r\n"))
