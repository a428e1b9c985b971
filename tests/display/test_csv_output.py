import csv
import io

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from runner.display.csv_output import FORMULA, HARMLESS, inert, write_csv

BEFORE = [
    "",
    " ",
    "\r",
    "\n",
    "\t",
    " \r\n",
    "\0",
    "\x1b[0m",
    "\x1b]0;title\x07",
    "\x9b1m",
    "\u00a0",
    "\ufeff",
    "\u200b",
]
FORMULAS = [before + formula for before in BEFORE for formula in ("=1+1", "+A1", "-2+3", "@SUM(A1)", "\uff1d1")]
PLAIN = ["", "a=1", " a", "-1.5e3", "+1,5", "+", "-", "é"]


def test_a_formula_stays_text_whatever_hides_its_sign():
    assert [inert(text) for text in FORMULAS] == [f"'{text}" for text in FORMULAS]


@pytest.mark.parametrize("text", PLAIN)
def test_other_text_is_left_alone(text):
    assert inert(text) == text


def test_the_patterns_mean_the_same_in_polars():
    texts = pl.Series([*FORMULAS, *PLAIN, "-1\n"])
    guarded = texts.str.contains(FORMULA) & ~texts.str.contains(HARMLESS)
    assert guarded.to_list() == [inert(text) != text for text in texts]


@given(st.lists(st.text('a=,"\r\n ', max_size=5) | st.just("a\r=1"), min_size=2, max_size=4))
def test_no_line_break_in_a_cell_starts_a_new_row(cells):
    stream = io.StringIO()
    write_csv(stream, [{f"c{index}": cell for index, cell in enumerate(cells)}])
    assert list(csv.reader(io.StringIO(stream.getvalue(), newline="")))[1:] == [list(map(inert, cells))]
