"""What `runner evaluate` prints."""

import math
from collections.abc import Mapping

from rich.console import Console
from rich.table import Table
from rich.text import Text

from runner.display import formats, verdicts
from runner.display.console import safe
from runner.results.evaluation import Breakdown, Evaluation, Group, Importance

_MOST_ROWS = 40
_MOST_CONFUSIONS = 10
_BAR_CELLS = 24
_STYLES = {"better": "bold yellow", "level": "", "worse": "", None: ""}


def print_evaluation(console: Console, evaluation: Evaluation) -> None:
    """Print the metrics beside the baselines', each target's breakdown, and the columns' importance."""
    where = f" {safe(verdicts.subject(evaluation))}\n"
    console.print(Text.assemble((safe(evaluation.run), "bold"), where), soft_wrap=True)
    console.print(_scores(evaluation))
    for line in verdicts.footnotes(evaluation):
        console.print(Text(safe(line), "dim"))
    if evaluation.baselines:
        console.print()
        for verdict, sentence in verdicts.sentences(evaluation):
            console.print(Text(safe(sentence), _STYLES[verdict]))
    for breakdown in evaluation.breakdowns:
        console.print()
        _print_rows(console, breakdown)
        if breakdown.confusion:
            console.print()
            console.print(_confusion(breakdown, console.width))
    if evaluation.by:
        console.print()
        _print_rows(console, by_groups(*evaluation.by))
    if evaluation.importance:
        console.print()
        _print_importance(console, evaluation.importance)


def by_groups(column: str, groups: Mapping[str, Group]) -> Breakdown:
    """Return the groups' scores in the form of a breakdown."""
    names = list(next(iter(groups.values())).metrics)
    rows = {label: [*(each.metrics[name] for name in names), each.rows] for label, each in groups.items()}
    return Breakdown(column, "", {}, [*names, "rows"], rows)


def _scores(evaluation: Evaluation) -> Table:
    titles, rows = verdicts.score_table(evaluation)
    table = _table("", titles)
    for name, cells in rows.items():
        model, *others = (Text(cell.text, _STYLES[cell.verdict]) for cell in cells)
        model.stylize("bold")
        table.add_row(Text(safe(name)), model, *others)
    return table


def _print_importance(console: Console, importance: Importance) -> None:
    table = _table("column", [f"rise in {importance.metric}", "±"])
    table.add_column(no_wrap=True)
    for name, share in list(verdicts.shares(importance).items())[:_MOST_ROWS]:
        values = verdicts.rise(importance, importance.rises[name]), verdicts.rise(importance, importance.spreads[name])
        bar = "━" if console.encoding.startswith("utf") else "="
        table.add_row(
            Text(safe(name)), values[0], Text(values[1], "dim"), Text(bar * round(share * _BAR_CELLS), "cyan")
        )
    console.print(table)
    if len(importance.rises) > _MOST_ROWS:
        console.print(Text(f"and {len(importance.rises) - _MOST_ROWS:,} more", "dim"))
    console.print(Text(verdicts.importance_note(importance), "dim"))


def _table(corner: str, columns: list[str]) -> Table:
    table = Table(box=None, pad_edge=False, header_style="dim")
    table.add_column(Text(safe(corner)), overflow="fold")
    for column in columns:
        table.add_column(Text(safe(column)), justify="right", no_wrap=True)
    return table


def shown_rows(breakdown: Breakdown, most: int) -> dict[str, list[str]]:
    """Return a breakdown's rows as text, in order. Of too many, those that are largest in the last column."""
    shown = set(sorted(breakdown.rows, key=lambda name: -abs(breakdown.rows[name][-1]))[:most])
    return {
        name: [
            f"{each:,}" if isinstance(each, int) else formats.number(None if math.isnan(each) else each)
            for each in values
        ]
        for name, values in breakdown.rows.items()
        if name in shown
    }


def commonest_confusions(breakdown: Breakdown, most: int) -> list[tuple[str, str, int]]:
    """Return the commonest errors: the actual class, the predicted one, and how often."""
    names = list(breakdown.rows)
    errors = [(names[i], names[j], count) for (i, j), count in (breakdown.confusion or {}).items() if i != j]
    return sorted(errors, key=lambda each: -each[2])[:most]


def _print_rows(console: Console, breakdown: Breakdown) -> None:
    table = _table(breakdown.target, breakdown.columns)
    for name, cells in shown_rows(breakdown, _MOST_ROWS).items():
        table.add_row(Text(safe(name)), *cells)
    console.print(table)
    if len(breakdown.rows) > _MOST_ROWS:
        console.print(Text(f"and {len(breakdown.rows) - _MOST_ROWS:,} more", "dim"))


def _confusion(breakdown: Breakdown, width: int) -> Table:
    """Return the matrix, with numbered columns if the names don't fit; or its largest errors if even those don't."""
    names, counts = list(breakdown.rows), breakdown.confusion or {}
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
    for actual, predicted, count in commonest_confusions(breakdown, _MOST_CONFUSIONS):
        table.add_row(Text(safe(actual)), Text(safe(predicted)), f"{count:,}")
    return table
