"""A ranking as a table of texts, which the terminal and the HTML report both show."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from runner.config.values import flatten, show
from runner.display import formats
from runner.display.console import safe

STATUS_STYLES = {"completed": "green", "stopped": "green", "running": "cyan", "paused": "yellow", "pruned": "dim"}
_GAP = "  "


@dataclass
class Row:
    cells: list[str]
    settings: list[str] = field(default_factory=list)
    style: str = ""  # bold, dim or none
    colour: str = ""  # of the first cell, where that is the key to a curve


@dataclass
class Board:
    titles: list[str]
    left: tuple[str, ...]  # the titles of the columns that hold words
    keys: list[str]
    rows: list[Row]
    optional: tuple[str, ...] = ()  # the titles of the columns that give way to the settings

    @property
    def setting_titles(self) -> list[str]:
        return short_keys(self.keys)


def short_keys(keys: Sequence[str]) -> list[str]:
    """The last part of each key, where that is enough to know it by."""
    named = [key.removesuffix(".name") for key in keys]
    last = [key.rpartition(".")[2] for key in named]
    vague = ("code", "steps", "seconds", "patience", "factor", "path")
    return [
        end if last.count(end) == 1 and end not in vague and not end.isdecimal() else key.removeprefix("hooks.")
        for key, end in zip(named, last, strict=True)
    ]


def setting(value: Any) -> str:
    if isinstance(value, dict) and value:
        rest = (f"{key}={setting(item)}" for key, item in flatten(value).items() if key != "name")
        return " ".join(filter(None, (str(value.get("name", "")), *rest)))
    return f"{value:.4g}" if isinstance(value, float) else "-" if value is None else show(value)


def with_spread(mean: float | None, spread: float | None) -> str:
    return formats.number(mean) + ("" if spread is None else f" ±{formats.number(spread)}")


def lines(board: Board, console: Console) -> list[Text]:
    """Where the terminal is too narrow for the settings' columns, each row has them on a line of its own.

    Laid out here, since rich would cut the cells short, and is slow over hundreds of rows.
    """
    rows = [Row(board.titles, board.setting_titles, "dim"), *board.rows]
    texts = [list(map(_one_line, (*row.cells, *row.settings))) for row in rows]
    widths = [max(map(cell_len, column)) for column in itertools.zip_longest(*texts, fillvalue="")]
    count, columns = len(board.titles), _columns_that_fit(board, widths, console)
    result = []
    for row, cells in zip(rows, texts, strict=True):
        line = Text(style=row.style, no_wrap=True)
        for index in (index for index in columns if index < len(cells)):
            cell, title = cells[index], board.titles[index] if index < count else None
            padding = " " * (widths[index] - cell_len(cell))
            style = STATUS_STYLES.get(cell, "red") if title == "status" and row is not rows[0] else ""
            line.append(
                cell + padding if title in (*board.left, None) else padding + cell, style if index else row.colour
            )
            line.append(_GAP)
        line.rstrip()
        result.append(line)
        if columns[-1] < count and row is not rows[0]:
            pairs = [f"{key}={value}" for key, value in zip(texts[0][count:], cells[count:], strict=False)]
            result += (Text(each, "dim") for each in _wrapped(pairs, widths[0] + len(_GAP), console.width))
    return result


def _columns_that_fit(board: Board, widths: list[int], console: Console) -> list[int]:
    """A file or a pipe has no width."""
    optional = [board.titles.index(title) for title in board.optional]
    for dropped in range(len(optional) + 1):
        columns = [index for index in range(len(widths)) if index not in optional[:dropped]]
        if not console.is_terminal or sum(widths[index] + len(_GAP) for index in columns) <= console.width + len(_GAP):
            return columns
    return list(range(len(board.titles)))


def _one_line(text: str) -> str:
    return safe(text).replace("\n", "\\n").replace("\t", "\\t")


def _wrapped(pairs: list[str], indent: int, width: int) -> Iterator[str]:
    line: list[str] = []
    for pair in pairs:
        if line and indent + cell_len(_GAP.join([*line, pair])) > width:
            yield " " * indent + _GAP.join(line)
            line = []
        line.append(pair)
    if line:
        yield " " * indent + _GAP.join(line)
