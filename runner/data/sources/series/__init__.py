"""Time series in a table: each example is a window of the past, and its target is the steps that follow.

`timeline` gives each row a step, `periods` splits them, `seasons` chooses the window, `examples` lists the windows, and
`encoding` makes the model's inputs. Only the signature is here, so that Polars is imported only if needed.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal

from runner.config.schema import Count, any_case, one_or_many
from runner.data.sources.series import recipe  # noqa: F401  (registers itself)
from runner.data.spec import Data, LoadContext
from runner.data.splits.splitter import Splitter
from runner.plugins.registry import register_data
from runner.tables.settings import Decimal, Delimiter, Dialect, Encoding, Limits, Lines, Missing

Names = Annotated[Sequence[str], one_or_many]
Steps = Annotated[Literal["auto"] | Count, any_case]


@register_data("series")
def series(
    splitter: Splitter,
    context: LoadContext,
    path: Path,
    time: str,
    target: str | list[str],
    horizon: Count,
    lookback: Steps = "auto",
    season: Steps = "auto",
    id: Names = (),
    known: Names = (),
    ignore: Names = (),
    columns: Mapping[str, Annotated[Literal["number", "category", "date"], any_case]] | None = None,
    validation_from: str | None = None,
    test_from: str | None = None,
    test_until: str | None = None,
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

    table = TableRequest(
        sources={"train": path},
        targets=[target] if isinstance(target, str) else target,
        ignore=ignore,
        kinds=columns or {},
        dialect=Dialect(header, delimiter, decimal, day_first, sheet, encoding, skip_rows, missing, limits),
    )
    bounds = {"validation_from": validation_from, "test_from": test_from, "test_until": test_until}
    request = SeriesRequest(
        table=table,
        time=time,
        ids=id,
        known=known,
        horizon=horizon,
        lookback=None if lookback == "auto" else lookback,
        season=None if season == "auto" else season,
        bounds={key: time for key, time in bounds.items() if time is not None},
    )
    return load_series(request, splitter, context)
