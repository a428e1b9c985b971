"""Scores by the values or ranges of a column, and the search for the groups in which a model does worst."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl

from runner.aliases import Array, Indices
from runner.data.raw import Column
from runner.data.spec import Target
from runner.errors import UsageError, suggest
from runner.inference.evaluate.examples import Part
from runner.inference.evaluate.outcomes import Outcome, Sample
from runner.inference.evaluate.scorer import Scorer
from runner.results.evaluation import Group, WeakGroup
from runner.tables.cells.categories import other_cases, renamed
from runner.tables.columns import Columns
from runner.tables.options import ReadOptions
from runner.tables.raw_table import RawTable, column_key, row_numbers
from runner.tables.settings import Dialect

EMPTY, _OTHERS = "(empty)", "(all others)"
_FEW_NUMBERS, _RANGES = 12, 5
_MOST_GROUPS = 100
_FEWEST_ROWS, _MOST_WEAK = 20, 8
_FALSE_ALARMS = 0.05  # among all the groups that are searched


def column_named(name: str, parts: Sequence[Part], sample: Sample) -> Column:
    """Return any of the file's columns for the sample's rows, also one that is no input."""
    inputs, key = input_columns(parts, sample), column_key(name)
    if found := next((each for each in inputs if column_key(each) == key), None):
        column = inputs[found]
    else:
        origins = [(part.examples.origin_of(rows), np.arange(len(rows))) for part, rows in sample.by_part(parts)]
        cells = [origin.cells(rows) if origin.cells else {} for origin, rows in origins]
        if (found := next((each for each in cells[0] if column_key(each) == key), None)) is None:
            raise UsageError(f"--by {name}: there is no such column. {suggest(name, [*inputs, *cells[0]])}".strip())
        dialect = getattr(parts[0].predictor.preprocessor, "dialect", Dialect())
        column = _typed(pl.Series(found, [cell for each in cells for cell in each[found]], pl.String), dialect)
    if column.kind == "text" or column.values.ndim > 1:
        raise UsageError(f"--by {name}: it holds free text or several values. Name a column of categories or numbers.")
    return column


def input_columns(parts: Sequence[Part], sample: Sample) -> dict[str, Column]:
    """Return the user's own inputs for the sample's rows, if they are known."""
    if any(part.examples.x is None for part in parts):
        return {}
    found = [
        part.predictor.preprocessor.input_columns(part.examples.raw(rows)) or {} for part, rows in sample.by_part(parts)
    ]
    return {
        name: Column(first.kind, np.concatenate([each[name].values for each in found]))
        for name, first in found[0].items()
    }


def _typed(text: pl.Series, dialect: Dialect) -> Column:
    table = RawTable(Path(), text.to_frame(), row_numbers(1, len(text)), dialect)
    columns = Columns.of(table, ReadOptions(trained=dialect))
    if (kind := columns.infer(text.name)) != "category":
        return Column(kind, columns.read(text.name, kind).to_numpy())
    values = columns.read(text.name, kind)
    return Column(kind, renamed(values, other_cases(values)).cast(pl.String).fill_null("").to_numpy())


def groups_of(column: Column) -> dict[str, Indices]:
    """Return the rows of each category, commonest first, or of each number or range, rising."""
    values = column.values
    if column.kind == "category":
        names, codes, counts = np.unique(values.astype(str), return_inverse=True, return_counts=True)
        ranked = np.argsort(-counts, kind="stable")
        groups = {str(names[at]) or EMPTY: codes == at for at in ranked[:_MOST_GROUPS]}
        groups[_OTHERS] = np.isin(codes, ranked[_MOST_GROUPS:])
    else:
        known = values[~np.isnan(values)]
        tops = np.unique(known)
        if len(tops) > _FEW_NUMBERS:
            tops = np.unique(np.quantile(known, np.linspace(0, 1, _RANGES + 1)[1:], method="lower"))
        masks = (tops.searchsorted(values) == at for at in range(len(tops)))
        groups = {_span(values[mask], column): mask for mask in masks} | {EMPTY: np.isnan(values)}
    return {name: np.flatnonzero(mask) for name, mask in groups.items() if mask.any()}


def _span(values: Array, column: Column) -> str:
    return " to ".join(dict.fromkeys(shown(each, column) for each in (values.min(), values.max())))


def shown(value: float, column: Column) -> str:
    """Return a number or a date as text."""
    if column.kind == "date":
        return f"{datetime(1970, 1, 1) + timedelta(seconds=float(value)):%Y-%m-%d %H:%M:%S}".removesuffix(" 00:00:00")
    return f"{value:.12g}"


def score_groups(column: Column, sample: Sample, scorer: Scorer) -> dict[str, Group]:
    """Return the run's own metrics for each group."""
    return {
        name: Group(len(rows), scorer.scores({key: each.take(rows) for key, each in sample.outcomes.items()}))
        for name, rows in groups_of(column).items()
    }


def weakest_groups(columns: Mapping[str, Column], target: Target, outcome: Outcome) -> list[WeakGroup]:
    """Return the groups whose error is highest, among those where it is above the rest's beyond chance."""
    from scipy.special import ndtri

    entries, count = outcome.by_position(target), len(outcome.actual)
    errors, weights = (each.reshape(count, -1).mean(axis=1) for each in (entries.errors(1e-7), entries.weights))
    usable = {name: each for name, each in columns.items() if each.kind != "text" and each.values.ndim == 1}
    groups = [(name, *group) for name, each in usable.items() for group in groups_of(each).items()]
    groups = [each for each in groups if _FEWEST_ROWS <= len(each[2]) < len(errors) and weights[each[2]].any()]
    overall, found = np.average(errors, weights=weights), []
    for name, label, rows in groups:
        own = weights[rows] / weights[rows].sum()
        error = float(own @ errors[rows])
        noise = max(errors.std(), errors[rows].std()) * np.sqrt((own**2).sum() * (1 - len(rows) / len(errors)))
        if error - overall > -ndtri(_FALSE_ALARMS / len(groups)) * noise:
            found.append(WeakGroup(name, label, len(rows), error, float(error / overall)))
    return sorted(found, key=lambda each: -each.error)[:_MOST_WEAK]
