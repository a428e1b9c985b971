"""What `runner init` writes for a series."""

from __future__ import annotations

from typing import TYPE_CHECKING

from runner.aliases import JsonObject
from runner.config.yaml_io import dump_inline
from runner.data.sources.table.starter import column_lines

if TYPE_CHECKING:
    from runner.data.sources.series.preprocessor import SeriesPreprocessor


def starter_lines(series: SeriesPreprocessor, given: JsonObject) -> list[str]:
    """Return the lines of the `data` section that say what was decided about the window and the columns."""
    window, roles = series.encoder.window, series.roles
    lines = [
        f"horizon: {window.horizon}  # steps to forecast; the rows come {series.encoder.frequency.describe()}",
        f"lookback: {given.get('lookback', 'auto')}  # steps to forecast from: {window.lookback}",
        f"season: {given.get('season', 'auto')}  # steps after which the values repeat: {window.season}",
    ]
    if roles.ids:
        lines.append(f"id: {dump_inline(roles.ids if len(roles.ids) > 1 else roles.ids[0])}")
    if series.table.encoder.features:
        lines.append(f"known: {dump_inline(roles.known)}  # columns whose future is known, such as holidays or prices")
    kinds = {roles.time.name: roles.time.kind} | series.table.kinds
    return [*lines, *column_lines(series.table, kinds, "number or category; the time is a date or a number", given)]
