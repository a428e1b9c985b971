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
_SHORTEST_NAME = 12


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
    shrinking: str | None = None  # the title of a column of names, which lose their beginnings as a last resort

    @property
    def setting_titles(self) -> list[str]:
        return short_keys(self.keys)


def short_keys(keys: Sequence[str]) -> list[str]:
    """The last part of each key, where that is enough to know it by."""
    named = [key.removesuffix(".name") for key in keys]
    last = [key.rpartition(".")[2] for key in named]
    vague = ("code", "steps", "seconds", "patience", "factor", "path", "keep")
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
    if board.shrinking:
        _shrink(texts, widths, board.titles.index(board.shrinking), _excess(widths, columns, console))
    result = []
    for row, cells in zip(rows, texts, strict=True):
        result.append(_line(board, row, [(cells[i], i, widths[i]) for i in columns if i < len(cells)]))
        if columns[-1] < count and row is not rows[0]:
            given = zip(texts[0][count:], cells[count:], strict=False)
            pairs = [f"{key}={value}" for key, value in given if value != setting(None)]
            result += (Text(each, "dim") for each in _wrapped(pairs, widths[0] + len(_GAP), console.width))
    return result


def _line(board: Board, row: Row, cells: list[tuple[str, int, int]]) -> Text:
    """Each cell comes with its column and that column's width."""
    line = Text(style=row.style, no_wrap=True)
    for cell, column, width in cells:
        title = board.titles[column] if column < len(board.titles) else None
        padding = " " * (width - cell_len(cell))
        style = STATUS_STYLES.get(cell, "red") if title == "status" != cell else "" if column else row.colour
        line.append(cell + padding if title in (*board.left, None) else padding + cell, style).append(_GAP)
    line.rstrip()
    return line


def _columns_that_fit(board: Board, widths: list[int], console: Console) -> list[int]:
    optional = [board.titles.index(title) for title in board.optional]
    for dropped in range(len(optional) + 1):
        columns = [index for index in range(len(widths)) if index not in optional[:dropped]]
        if _excess(widths, columns, console) <= 0:
            return columns
    return list(range(len(board.titles)))


def _excess(widths: list[int], columns: list[int], console: Console) -> int:
    """A file or a pipe has no width."""
    needed = sum(widths[index] for index in columns) + len(_GAP) * (len(columns) - 1)
    return needed - console.width if console.is_terminal else 0


def _shrink(texts: list[list[str]], widths: list[int], column: int, by: int) -> None:
    """Runs' names differ at their ends."""
    width = widths[column] = min(widths[column], max(_SHORTEST_NAME, widths[column] - by))
    for cells in texts:
        if len(cells[column]) > width:
            cells[column] = f"…{cells[column][1 - width :]}"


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
