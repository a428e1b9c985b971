"""Time series in a table: each example is a window of the past, and its target is the steps that follow.

`reading` gives each row a step of a calendar from `times`, `periods` splits them, `seasons` chooses the window,
`examples` lists the windows, and `encoding` makes the model's inputs. Only the signature is here, so that Polars is
imported only if needed.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal

from runner.config.schema import Count, any_case, one_or_many
from runner.data.sources.series import recipe  # noqa: F401  (registers itself)
from runner.data.sources.series.settings import Frequency, Zone
from runner.data.spec import Data, LoadContext
from runner.data.splits.splitter import Splitter
from runner.errors import bad_setting
from runner.plugins.registry import register_data
from runner.tables.settings import Decimal, Delimiter, Dialect, Encoding, Limits, Lines, Missing

Names = Annotated[Sequence[str], one_or_many]
Steps = Annotated[Literal["auto"] | Count, any_case]


@register_data("series")
def series(
    splitter: Splitter,
    context: LoadContext,
    path: Path,
    horizon: Count,
    time: str | list[str] | None = None,
    target: str | list[str] | None = None,
    lookback: Steps = "auto",
    season: Steps = "auto",
    id: Names = (),
    known: Names = (),
    frequency: Frequency | None = None,
    aggregate: Annotated[Literal["sum", "mean", "last", "count"] | None, any_case] = None,
    gaps: Annotated[Literal["zero", "missing"] | None, any_case] = None,
    timezone: Zone | None = None,
    ignore: Names = (),
    case_sensitive: Names = (),
    columns: Mapping[str, Annotated[Literal["number", "category", "date"], any_case]] | None = None,
    validation_from: str | None = None,
    test_from: str | None = None,
    test_until: str | None = None,
    refit: bool | None = None,
    header: bool | None = None,
    delimiter: Delimiter | None = None,
    decimal: Decimal | None = None,
    day_first: bool | None = None,
    sheet: str | None = None,
    encoding: Encoding | None = None,
    skip_rows: Lines | None = None,
    missing: Missing | None = None,
    limits: Limits | None = None,
) -> Data:
    """A table with a time column: one series or many, to forecast `horizon` steps ahead."""
    from runner.data.columns.request import TableRequest
    from runner.data.sources.series.loading import load_series
    from runner.data.sources.series.roles import SeriesRequest
    from runner.data.sources.series.wide import with_header

    if time and target is None:
        raise bad_setting(("data", "target"), "name the column to forecast.")
    refits = context.refits or context.is_init
    if refit and not refits:
        raise bad_setting(("data", "refit"), "only the model forecaster can learn from the held-out periods too.")
    dialect = Dialect(header, delimiter, decimal, day_first, sheet, encoding, skip_rows, missing, limits)
    table = TableRequest(
        sources={"train": path},
        targets=target if isinstance(target, list) else [target or "value"],
        ignore=ignore,
        kinds=columns or {},
        dialect=dialect if time else with_header(dialect),
        case_sensitive=case_sensitive,
    )
    bounds = {"validation_from": validation_from, "test_from": test_from, "test_until": test_until}
    request = SeriesRequest(
        table=table,
        time=[time] if isinstance(time, str) else time or (),
        ids=id,
        known=known,
        horizon=horizon,
        lookback=None if lookback == "auto" else lookback,
        season=None if season == "auto" else season,
        frequency=frequency,
        aggregate=aggregate,
        gaps=gaps,
        timezone=timezone,
        refit=refits and refit is not False,
        bounds={key: time for key, time in bounds.items() if time is not None},
    )
    return load_series(request, splitter, context)
