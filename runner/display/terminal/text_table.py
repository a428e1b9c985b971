"""A table of formatted cells, which the terminal and the HTML report both show."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from runner.display import formats
from runner.display.console import safe

STATUS_STYLES = {"completed": "green", "stopped": "green", "running": "cyan", "paused": "yellow"}
STATUS_STYLES |= {"pruned": "dim", "waiting": "dim"}
_GAP = "  "
_SHORTEST_NAME = 12


@dataclass
class TableRow:
    """One row: a cell for each title, and then one for each setting."""

    cells: list[str]
    settings: list[str] = field(default_factory=list)
    style: str = ""  # bold, dim or none
    colour: str = ""  # of the first cell, where that is the key to a curve


@dataclass
class TextTable:
    """A table with titled columns, followed by a column for each setting that is compared."""

    titles: list[str]
    text_columns: tuple[str, ...]  # the titles of the columns that are aligned left
    keys: list[str]  # of the settings, whose columns follow the titled ones
    rows: list[TableRow]
    optional: tuple[str, ...] = ()  # the titles of the columns that are dropped to make room for settings
    shrinking: str | None = None  # the title of a column of names, which are cut short as a last resort

    @property
    def setting_titles(self) -> list[str]:
        """The headings of the settings' columns."""
        return formats.short_keys(self.keys)


def render(table: TextTable, console: Console) -> list[Text]:
    """Lay the table out as lines for the console's width.

    Where the settings' columns don't fit, each row has its settings on a line below it. rich's own tables would cut the
    cells short, and are slow over hundreds of rows.
    """
    rows = [TableRow(table.titles, table.setting_titles, "dim"), *table.rows]
    texts = [list(map(_one_line, (*row.cells, *row.settings))) for row in rows]
    widths = [max(map(cell_len, column)) for column in itertools.zip_longest(*texts, fillvalue="")]
    count, columns = len(table.titles), _columns_that_fit(table, widths, console)
    if table.shrinking:
        _shrink(texts, widths, table.titles.index(table.shrinking), _excess(widths, columns, console))
    result = []
    for row, cells in zip(rows, texts, strict=True):
        result.append(_line(table, row, [(cells[i], i, widths[i]) for i in columns if i < len(cells)]))
        if columns[-1] < count and row is not rows[0]:
            given = zip(texts[0][count:], cells[count:], strict=False)
            pairs = [f"{key}={value}" for key, value in given if value != formats.setting(None)]
            result += (Text(each, "dim") for each in _wrapped(pairs, widths[0] + len(_GAP), console.width))
    return result


def _line(table: TextTable, row: TableRow, cells: list[tuple[str, int, int]]) -> Text:
    """Join a row's cells, each given with its column and that column's width."""
    line = Text(style=row.style, no_wrap=True)
    for cell, column, width in cells:
        title = table.titles[column] if column < len(table.titles) else None
        padding = " " * (width - cell_len(cell))
        style = row.colour if column == 0 else ""
        if title == "status" and cell != title:
            style = STATUS_STYLES.get(cell, "red")
        is_text = title is None or title in table.text_columns
        line.append(cell + padding if is_text else padding + cell, style).append(_GAP)
    line.rstrip()
    return line


def _columns_that_fit(table: TextTable, widths: list[int], console: Console) -> list[int]:
    optional = [table.titles.index(title) for title in table.optional]
    for dropped in range(len(optional) + 1):
        columns = [index for index in range(len(widths)) if index not in optional[:dropped]]
        if _excess(widths, columns, console) <= 0:
            return columns
    return list(range(len(table.titles)))


def _excess(widths: list[int], columns: list[int], console: Console) -> int:
    """Return by how much the columns are too wide. A file or a pipe has no width."""
    needed = sum(widths[index] for index in columns) + len(_GAP) * (len(columns) - 1)
    return needed - console.width if console.is_terminal else 0


def _shrink(texts: list[list[str]], widths: list[int], column: int, by: int) -> None:
    """Narrow a column by cutting off the start of its cells, since runs' names differ at their ends."""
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
