"""CSV in which users' text stays text."""

import csv
import re
from collections.abc import Mapping, Sequence
from typing import IO, Any

from runner.config.values import show


def write_csv(stream: IO[str], rows: Sequence[Mapping[str, Any]], if_empty: Sequence[str] = ()) -> None:
    names = list(dict.fromkeys(name for row in rows for name in row)) or if_empty
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(inert, names))
    writer.writerows([_cell(row.get(name)) for name in names] for row in rows)


def inert(text: str) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    is_formula = text.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r")) and not re.fullmatch(
        r"[-+][\d.,]+([eE][-+]?\d+)?", text
    )
    return f"'{text}" if is_formula else text


def _cell(value: Any) -> Any:
    return inert(show(value)) if isinstance(value, str | bool | list | dict) else value
