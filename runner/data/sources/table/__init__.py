"""Tables: reading them as people save them, and turning their columns into a model's inputs.

Only the signature is here, so that Polars is imported only for a run that uses a table.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal

from runner.config.schema import any_case, one_or_many
from runner.data.sources.table.dialect import Decimal, Delimiter, Dialect
from runner.data.spec import Data
from runner.data.splitter import Splitter
from runner.plugins.registry import register_data

Kind = Literal["number", "category", "date"]


@register_data("table")
def table(
    splitter: Splitter,
    path: Path,
    target: str | list[str],
    validation_path: Path | None = None,
    test_path: Path | None = None,
    ignore: Annotated[Sequence[str], one_or_many] = (),
    columns: Mapping[str, Annotated[Kind, any_case]] | None = None,
    label_map: Mapping[str, str] | None = None,
    group_by: str | None = None,
    order_by: str | None = None,
    header: bool | None = None,
    delimiter: Delimiter | None = None,
    decimal: Decimal | None = None,
    day_first: bool | None = None,
    sheet: str | None = None,
) -> Data:
    """A CSV, TSV, Parquet, JSON Lines or xlsx file, with a column to predict."""
    from runner.data.sources.table.loading import Request, load_table

    paths = {"train": path, "validation": validation_path, "test": test_path}
    request = Request(
        paths={split: file for split, file in paths.items() if file},
        targets=[target] if isinstance(target, str) else target,
        ignore=ignore,
        kinds=columns or {},
        label_map=label_map or {},
        group_by=group_by,
        order_by=order_by,
        dialect=Dialect(header, delimiter, decimal, day_first, sheet),
    )
    return load_table(request, splitter)
