"""Finding the rows in a block of CSV, with their lines and their numbers of cells.

Polars parses the cells. It doesn't tell a row's line, pads a short row without a word, and refuses a stray quote. So
where a block isn't simply a row on each line, Python's slower reader cuts it.
"""

import csv
import io
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from numpy.typing import NDArray

from runner.aliases import Indices
from runner.errors import DataError
from runner.tables.files.text import longest_row
from runner.tables.options import ReadOptions

if TYPE_CHECKING:
    from _csv import Reader

_QUOTED = '"[^"]*"'


@dataclass(frozen=True)
class CsvRows:
    """Whole rows, in which a quote only ever encloses a cell."""

    texts: pl.Series
    delimiter: str
    lines: Indices  # on which each row starts
    widths: Indices  # the number of cells in each
    block: bytes | None = None  # the rows as they stand in the file, which saves joining them again

    def extents(self) -> Indices:
        """Return the number of cells in each row up to its last that isn't empty."""
        filled = self.texts.str.strip_chars_end(f'{self.delimiter} \t"\n')
        empty = self.texts.str.slice(filled.str.len_chars()).str.count_matches(self.delimiter, literal=True)
        return np.where((filled == "").to_numpy(), 0, self.widths - empty.to_numpy())

    def cells(self, row: int | np.intp) -> list[str]:
        """Return one row's cells."""
        return next(csv_reader(self.texts[int(row)] + "\n", self.delimiter))

    def parse(self, kept: NDArray[np.bool_], names: list[str]) -> pl.DataFrame:
        """Return the kept rows as columns of text, without any cells beyond the names."""
        # A header of our own, or Polars would take a block that starts with `x^` for a compressed file.
        header = self.delimiter.join(f'"{index}"' for index in range(len(names)))
        body = self.block if self.block and kept.all() else (self.texts.filter(kept) + "\n").str.join().item().encode()
        data = b"\n".join([header.encode(), body])
        cells = pl.read_csv(data, separator=self.delimiter, infer_schema=False, truncate_ragged_lines=True)
        cells.columns = names
        return cells


def csv_reader(text: str | Iterable[str], delimiter: str) -> "Reader":
    """Return Python's reader of a text or its lines, which forgives stray quotes and spaces before a quote."""
    csv.field_size_limit(2**31 - 1)
    return csv.reader(io.StringIO(text) if isinstance(text, str) else text, delimiter=delimiter, skipinitialspace=True)


def split_rows(blocks: Iterable[bytes], delimiter: str, path: Path, options: ReadOptions) -> Iterator[CsvRows]:
    """Yield the rows of blocks of whole lines. A row that a block's end cuts in two goes into the next."""
    unfinished, line = b"", 1
    for block in blocks:
        data = unfinished = unfinished + block
        if len(data) == len(block) or b'"' in block:  # else the quote that was open still is
            lines = pl.Series([data.decode()]).str.split("\n").explode(empty_as_null=False).head(-1)
            rows, used = _row_on_each_line(data, lines, delimiter, line) or _read_rows(lines, delimiter, line)
            unfinished, line = (lines[used:] + "\n").str.join().item().encode(), line + used
            if used:
                yield rows
        if len(unfinished) > longest_row(options):
            finding = f"{path}:{line}: a quote opened in this row is never closed, or its cell has too many characters"
            options.require_within("cell_length", len(unfinished), finding)
    if unfinished:
        raise DataError(f"{path}:{line}: a quote opened in this row is never closed.")


def _row_on_each_line(data: bytes, lines: pl.Series, delimiter: str, first_line: int) -> tuple[CsvRows, int] | None:
    """Return the lines as rows and their number, if Polars can parse them as they are."""
    if delimiter == " " or not delimiter.isascii():  # several spaces count as one, and Polars takes one byte
        return None
    bare, mark = lines, rf"\x{ord(delimiter):02x}"
    if b'"' in data:
        cell = f'(?:(?:{_QUOTED})+|[^"{mark}]*)'
        if not lines.str.contains(f"^{cell}(?:{mark}{cell})*$").all():
            return None
        bare = lines.str.replace_all(_QUOTED, "")
    widths = bare.str.count_matches(delimiter, literal=True).to_numpy().astype(np.intp) + 1
    return CsvRows(lines, delimiter, first_line + np.arange(len(lines)), widths, data), len(lines)


def _read_rows(lines: pl.Series, delimiter: str, first_line: int) -> tuple[CsvRows, int]:
    """Return the whole rows, rewritten with commas and regular quotes, and the number of lines that they take."""
    # The added line becomes a row of its own, or ends up inside a cell whose quote is still open.
    reader, texts, widths, starts = csv_reader(itertools.chain(lines + "\n", ["end\n"]), delimiter), [], [], [0]
    for cells in reader:
        if reader.line_num <= len(lines):
            texts.append(",".join(cell and '"' + cell.replace('"', '""') + '"' for cell in cells))
            widths.append(max(1, len(cells)))
            starts.append(reader.line_num)
    first_lines = first_line + np.array(starts[:-1], np.intp)
    return CsvRows(pl.Series(texts, dtype=pl.String), ",", first_lines, np.array(widths, np.intp)), starts[-1]
