import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.config.text import detect_encoding

SHORT = ["é", "né\n", "café", "name: café\n", "a,b\nü,1\n", "x;y\n€5;ñ\n", "Größe\n12\n", "°C\n", "name: Ångström"]


@pytest.mark.parametrize(("codec", "name"), [("utf-8", "UTF-8"), ("utf-8-sig", "UTF-8"), ("cp1252", "Windows-1252")])
def test_a_short_file_with_one_accent_is_read_in_its_own_encoding(codec, name):
    for text in SHORT:
        assert detect_encoding(text.encode(codec)) == name


@pytest.mark.parametrize("codec", ["utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"])
def test_utf_16_and_utf_32_are_read_with_and_without_a_bom(codec):
    for text in ["name: café\n", "a,b\n1,2\n", "x,y\n0.5,1\n" * 500, "città,名前\nRoma,東京\n", "имя,y\nжизнь,1\n"]:
        assert detect_encoding(text.encode(codec)) == codec.upper()


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\ufeff"), max_size=12))
def test_valid_utf_8_is_always_utf_8(text):
    assert detect_encoding(text.encode()) == "UTF-8"


def test_bytes_that_fit_no_encoding_have_none():
    assert detect_encoding(b"a\nb\x81\n") is None


def test_utf_8_with_a_stray_zero_byte_is_still_utf_8():
    for text in ["name,age\nZoë,3\0\n" + "Ann,41\n" * rows for rows in (20, 21, 2000)]:
        assert detect_encoding(text.encode()) == "UTF-8"
