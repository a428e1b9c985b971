"""Finding the rows in a block of CSV, with their lines and their numbers of cells.

Polars parses the cells. It doesn't tell a row's line, pads a short row without a word, and refuses a stray quote, so
those three things are worked out here, on arrays of bytes.
"""

import csv
import io
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray

from runner.aliases import Indices
from runner.errors import DataError
from runner.tables.files.bit_mask import BitMask
from runner.tables.files.text import longest_row
from runner.tables.options import ReadOptions

_QUOTE, _LINE_FEED = ord('"'), ord("\n")


@dataclass(frozen=True)
class CsvRows:
    """Whole rows, in which a quote only ever encloses a cell."""

    data: bytes
    delimiter: str
    ends: Indices  # the position of each row's line feed
    delimiters: BitMask  # those that separate cells
    lines: Indices  # on which each row starts
    next_line: int

    @cached_property
    def starts(self) -> Indices:
        return np.concatenate([[0], self.ends[:-1] + 1])

    @cached_property
    def widths(self) -> Indices:
        """The number of cells in each row."""
        return np.diff(self.delimiters.count_before(self.ends), prepend=0) + 1

    @cached_property
    def extents(self) -> Indices:
        """The number of cells in each row up to its last that isn't empty."""
        is_filler = np.zeros(256, bool)
        is_filler[list(f'{self.delimiter} \t"\n'.encode())] = True
        content = np.concatenate([[-1], np.flatnonzero(~is_filler[np.frombuffer(self.data, np.uint8)])])
        last = content[np.searchsorted(content, self.ends) - 1]
        cells = self.delimiters.count_before(last.clip(0)) - self.delimiters.count_before(self.starts) + 1
        return np.where(last < self.starts, 0, cells)

    def cells(self, row: int | np.intp) -> list[str]:
        """Return one row's cells."""
        return next(csv_reader(self.data[self.starts[row] : self.ends[row] + 1].decode(), self.delimiter))

    def parse(self, kept: NDArray[np.bool_], names: list[str]) -> pl.DataFrame:
        """Return the kept rows as columns of text, without any cells beyond the names."""
        data = self.data
        if not kept.all():
            data = np.frombuffer(data, np.uint8)[np.repeat(kept, self.ends - self.starts + 1)].tobytes()
        # A header of our own, or Polars would take a block that starts with `x^` for a compressed file.
        header = self.delimiter.join(f'"{index}"' for index in range(len(names))).encode()
        cells = pl.read_csv(
            b"\n".join([header, data]), separator=self.delimiter, infer_schema=False, truncate_ragged_lines=True
        )
        cells.columns = names
        return cells


def csv_reader(text: str, delimiter: str) -> Iterator[list[str]]:
    """Return Python's reader, which forgives stray quotes and spaces before a quote."""
    csv.field_size_limit(2**31 - 1)
    return csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)


def split_rows(blocks: Iterable[bytes], delimiter: str, path: Path, options: ReadOptions) -> Iterator[CsvRows]:
    """Yield the rows of blocks of whole lines. A row that a block's end cuts in two goes into the next."""
    unfinished, line = b"", 1
    for block in blocks:
        data = unfinished + block
        is_regular = _is_regular(data, delimiter)
        rows, open_lines = _find_rows(*((data, delimiter) if is_regular else (_requoted(data, delimiter), ",")), line)
        unfinished = data
        if len(rows.ends):
            unfinished = data[len(data.rsplit(b"\n", open_lines + 1)[0]) + 1 :] if open_lines else b""
            line = rows.next_line
            yield rows
        if len(unfinished) > longest_row(options):
            finding = f"{path}:{line}: a quote opened in this row is never closed, or its cell has too many characters"
            options.require_within("cell_length", len(unfinished), finding)
    if unfinished:
        raise DataError(f"{path}:{line}: a quote opened in this row is never closed.")


def _is_regular(data: bytes, delimiter: str) -> bool:
    """Whether Polars can parse the block as it is: every quote opens a cell, closes one, or is doubled inside one."""
    if delimiter == " " or not delimiter.isascii():  # several spaces count as one, and Polars takes one byte
        return False
    if b'"' not in data:
        return True
    codes = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(codes == _QUOTE)
    neighbours = np.concatenate([codes[quotes[0::2] - 1], codes[quotes[1::2] + 1]])  # before 0 is the last line feed
    return bool(np.isin(neighbours, [ord(delimiter), _QUOTE, _LINE_FEED]).all())


def _requoted(data: bytes, delimiter: str) -> bytes:
    """Rewrite a block with commas and regular quotes, line for line. A quote that is open at its end stays open."""
    rewritten = io.StringIO()
    csv.writer(rewritten, lineterminator="\n").writerows(csv_reader(f"{data.decode()}\u00b6\u00b6\n", delimiter))
    # The added line ends up as a row of its own, or inside the open cell. Either way it is cut off again.
    text = rewritten.getvalue()
    return text[: text.rindex("\n", 0, -3 if text.endswith('\n"\n') else -1) + 1].encode()


def _find_rows(data: bytes, delimiter: str, first_line: int) -> tuple[CsvRows, int]:
    """Return the whole rows of a regular block, and the number of lines that are left over."""
    codes = np.frombuffer(data, np.uint8)
    line_feeds, delimiters = np.flatnonzero(codes == _LINE_FEED), BitMask.of(codes == ord(delimiter))
    last_lines = np.arange(len(line_feeds))
    if b'"' in data:
        quoted = BitMask.of(codes == _QUOTE).between_pairs()
        delimiters, last_lines = delimiters.without(quoted), last_lines[~quoted.at(line_feeds)]
    ends = line_feeds[last_lines]
    size, lines = (int(ends[-1]) + 1, int(last_lines[-1]) + 1) if len(ends) else (0, 0)
    first_lines = first_line + np.concatenate([[0], last_lines[:-1] + 1])
    return CsvRows(data[:size], delimiter, ends, delimiters, first_lines, first_line + lines), len(line_feeds) - lines
