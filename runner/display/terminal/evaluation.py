"""What `runner evaluate` prints."""

from collections.abc import Mapping
from dataclasses import dataclass

from rich.console import Console
from rich.table import Table
from rich.text import Text

from runner.display import formats
from runner.display.console import safe

_MOST_ROWS = 40
_MOST_CONFUSIONS = 10


@dataclass(frozen=True)
class Breakdown:
    """One target's results by class, label or value."""

    target: str
    guess: str  # what the baseline always says
    baseline: dict[str, float]
    columns: list[str]
    rows: dict[str, list[float]]
    confusion: Mapping[tuple[int, int], int] | None = None  # by actual and predicted class; absent pairs are 0


@dataclass(frozen=True)
class Evaluation:
    """A model's scores on some data."""

    run: str
    data: str
    step: int
    examples: int | None
    metrics: dict[str, float]
    breakdowns: list[Breakdown]


def print_evaluation(console: Console, evaluation: Evaluation) -> None:
    """Print the metrics beside the baseline's, and then each target's breakdown."""
    size = f", {formats.count(evaluation.examples, 'example')}" if evaluation.examples else ""
    where = f" at step {evaluation.step:,}, on {safe(evaluation.data)}{size}\n"
    console.print(Text.assemble((safe(evaluation.run), "bold"), where), soft_wrap=True)
    baseline = {name: value for each in evaluation.breakdowns for name, value in each.baseline.items()}
    scores = _table("", ["model", "baseline" if baseline else ""])
    for name in evaluation.metrics | baseline:
        guessed = formats.number(baseline[name]) if name in baseline else ""
        scores.add_row(Text(safe(name)), Text(formats.number(evaluation.metrics.get(name)), "bold"), guessed)
    console.print(scores)
    for breakdown in evaluation.breakdowns:
        console.print(Text(f"The baseline always guesses {safe(breakdown.guess)}.\n", "dim"))
        _print_rows(console, breakdown)
        if breakdown.confusion:
            console.print()
            console.print(_confusion(list(breakdown.rows), breakdown.confusion, console.width))


def _table(corner: str, columns: list[str]) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column(Text(safe(corner)), overflow="fold")
    for column in columns:
        table.add_column(Text(safe(column)), justify="right", no_wrap=True)
    return table


def _print_rows(console: Console, breakdown: Breakdown) -> None:
    table = _table(breakdown.target, breakdown.columns)
    shown = set(sorted(breakdown.rows, key=lambda name: -breakdown.rows[name][-1])[:_MOST_ROWS])
    for name, values in breakdown.rows.items():
        if name in shown:
            cells = (f"{v:,}" if isinstance(v, int) else formats.number(v if v == v else None) for v in values)
            table.add_row(Text(safe(name)), *cells)
    console.print(table)
    if len(breakdown.rows) > _MOST_ROWS:
        console.print(Text(f"and {len(breakdown.rows) - _MOST_ROWS:,} more", "dim"))


def _confusion(names: list[str], counts: Mapping[tuple[int, int], int], width: int) -> Table:
    """Return the matrix, with numbered columns if the names don't fit; or its largest errors if even those don't."""
    digits = len(f"{max(counts.values()):,}")
    room = width - max(20, *map(len, names)) - 4
    numbers = [f"#{index}" for index in range(1, len(names) + 1)]
    for titles in (names, numbers):
        if sum(max(digits, len(title)) + 2 for title in titles) <= room:
            table = _table("actual \\ predicted", titles)
            for row, name in enumerate(names):
                found = (counts.get((row, column), 0) for column in range(len(names)))
                cells = (Text(f"{n:,}", "green" if i == row else "" if n else "dim") for i, n in enumerate(found))
                table.add_row(Text(safe(name if titles is names else f"{numbers[row]} {name}")), *cells)
            return table
    table = _table("actual", ["most often taken for", "examples"])
    errors = [(n, names[i], names[j]) for (i, j), n in counts.items() if i != j]
    for count, actual, predicted in sorted(errors, key=lambda each: -each[0])[:_MOST_CONFUSIONS]:
        table.add_row(Text(safe(actual)), Text(safe(predicted)), f"{count:,}")
    return table
