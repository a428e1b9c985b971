"""Writing CSV in which a spreadsheet won't run users' text as a formula."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import IO

from runner.config.values import show

# Text that needs an apostrophe, and the exceptions. Both patterns also work in Polars.
# Spreadsheets ignore spaces and invisible marks before a formula's sign. A control character counts as a sign,
# since it may begin an escape code of any length that some program on the way removes.
FORMULA = "^[\\s\u00ad\u200b-\u200f\u202a-\u202e\u2060-\u2069\ufeff]*[-=+@\uff0d\uff1d\uff0b\uff20\x00-\x1f\x7f-\x9f]"
HARMLESS = r"^[-+]([0-9.,]+([eE][-+]?[0-9]+)?)?$"  # a number, or a sign alone, such as the label `+`


def inert(text: str) -> str:
    """Return the text with a leading apostrophe if a spreadsheet might run it as a formula."""
    return f"'{text}" if re.match(FORMULA, text) and not re.fullmatch(HARMLESS, text) else text


class CsvWriter:
    """Writes rows that end in a line feed, and quotes each cell that holds a line break of any kind."""

    def __init__(self, stream: IO[str], delimiter: str = ",") -> None:
        self._stream = stream
        self._line = io.StringIO()
        # Some versions of Python quote only the characters of the line ending. A bare carriage return would then
        # start a new row in a spreadsheet, and what follows it would be an unguarded cell.
        self._writer = csv.writer(self._line, delimiter=delimiter, lineterminator="\r\n")

    def writerow(self, cells: Iterable[object]) -> None:
        """Write one row. Pass users' text through `inert` first."""
        self._line.seek(0)
        self._line.truncate()
        self._writer.writerow(cells)
        self._stream.write(self._line.getvalue().removesuffix("\r\n") + "\n")


def write_csv(stream: IO[str], rows: Sequence[Mapping[str, object]], if_empty: Sequence[str] = ()) -> None:
    """Write the rows under a header of all their keys, or of `if_empty` if there are no rows."""
    names = list(dict.fromkeys(name for row in rows for name in row)) or if_empty
    writer = CsvWriter(stream)
    writer.writerow(map(inert, names))
    for row in rows:
        writer.writerow(_cell(row.get(name)) for name in names)


def _cell(value: object) -> object:
    return inert(show(value)) if isinstance(value, str | bool | list | dict) else value
