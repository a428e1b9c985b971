"""Files that are too large are refused before they fill the memory."""

import gzip
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import polars as pl
import pytest

import runner
from tests.tables import load, numbered, save, workbook

PLAIN = numbered("a,b,y", lambda i: f"{i % 7},word {i % 5},{i % 2}")

UNDER_A_CAP = """
    import resource, sys
    from pathlib import Path
    import fastexcel, polars, psutil
    from runner.tables.files.reader import read_table
    from runner.tables.options import ReadOptions
    from runner.errors import DataError

    read_table(Path("plain.csv"), ReadOptions())  # starts the threads, whose stacks count towards the cap
    cap = psutil.Process().memory_info().vms + 2**30
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    for name in sys.argv[1:]:
        try:
            read_table(Path(name), ReadOptions())
        except DataError as error:
            print(error)
"""


def far_cell(book, sheet):
    sheet.write_column(0, 0, ["y", 1, 2])
    sheet.write("XFD1048576", "stray")


def test_huge_files_are_refused_under_a_cap_on_memory():
    save("plain.csv", PLAIN)
    Path("parts").mkdir()
    pl.select(pl.repeat(1.5, 1_000_000).alias(f"c{i}") for i in range(3)).write_parquet("parts/0.parquet")
    for part in range(1, 167):
        shutil.copy("parts/0.parquet", f"parts/{part}.parquet")
    files = {
        "far.xlsx": (workbook(far_cell), "reaches to XFD1048576", "sheet_cells"),
        "six.csv.gz": (gzip.compress(b"1,2,3\n" * 10**7, 1) * 100, "unpacks to too many bytes", "unpacked_bytes"),
        "cell.csv": (PLAIN + f"1,{'x' * 5_000_000},1\n", "cell.csv:62: 'xxx", "cell_length"),
        "line.csv.gz": (gzip.compress(b"x" * 10**7, 1) * 5, "has too many characters", "cell_length"),
        "open.csv.gz": (
            gzip.compress(b'a,y\n"') + gzip.compress(b"a few words\n" * 10**6, 1) * 20,
            ":2:",
            "cell_length",
        ),
        "wide.csv": ("," * 10**6 + "\n", "wide.csv:1: this row has too many cells", "columns"),
        "parts": (None, "has 501,000,000 cells", "cells"),
    }
    names = [save(name, content) if content else name for name, (content, *_) in files.items()]
    result = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(UNDER_A_CAP), *names], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    for message, (_, finding, limit) in zip(result.stdout.splitlines(), files.values(), strict=True):
        assert finding in message
        assert f"data.limits.{limit} raises it" in message
        assert len(message) < 300


@pytest.mark.parametrize(
    ("content", "limit", "size"),
    [(PLAIN, "cells", 180), (PLAIN, "columns", 3), (PLAIN, "cell_length", 6), (PLAIN, "unpacked_bytes", len(PLAIN))],
    ids=lambda value: str(value)[:14],
)
def test_each_limit_is_a_setting(content, limit, size):
    packed = gzip.compress(content.encode())
    assert sum(load(packed, limits={limit: size}).rows.values()) == 60
    with pytest.raises(runner.DataError, match=f"data.limits.{limit} raises it"):
        load(packed, limits={limit: size - 1})


def test_an_unknown_limit_is_refused():
    with pytest.raises(runner.ConfigError, match=r"data.limits.rows"):
        load(PLAIN, limits={"rows": 5})


def test_a_long_cell_is_quoted_short():
    with pytest.raises(runner.DataError, match="table:62: 'xxx") as caught:
        load(PLAIN + f"{'x' * 100_000},word 1,1\n")
    assert len(str(caught.value).replace(str(Path.cwd()), "")) < 230
