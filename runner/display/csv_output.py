"""Writing CSV in which a spreadsheet won't run users' text as a formula."""

import csv
import re
from collections.abc import Mapping, Sequence
from typing import IO

from runner.config.values import show


def write_csv(stream: IO[str], rows: Sequence[Mapping[str, object]], if_empty: Sequence[str] = ()) -> None:
    """Write the rows under a header of all their keys, or of `if_empty` if there are no rows."""
    names = list(dict.fromkeys(name for row in rows for name in row)) or if_empty
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(inert, names))
    writer.writerows([_cell(row.get(name)) for name in names] for row in rows)


def inert(text: str) -> str:
    """Return the text with a leading apostrophe if a spreadsheet would run it as a formula."""
    is_formula = text.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")) and not re.fullmatch(
        r"[-+][\d.,]+([eE][-+]?\d+)?", text
    )
    return f"'{text}" if is_formula else text


def _cell(value: object) -> object:
    return inert(show(value)) if isinstance(value, str | bool | list | dict) else value
