"""A table with a column to predict.

Only the signature is here, so that Polars is imported only for a run that uses a table.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, Field, TypeAdapter

from runner.config.schema import any_case, one_or_many
from runner.data.sources.table import recipe  # noqa: F401  (registers itself)
from runner.data.spec import Data, LoadContext
from runner.data.splits.splitter import Splitter
from runner.hub import FOR_IMAGES, Preset
from runner.plugins.registry import COLUMNS, register_data
from runner.tables.settings import CellType, Decimal, Delimiter, Dialect, Encoding, Limits, Lines, Missing

_BUILT_IN = [*get_args(CellType), "image"]  # listed here, since their encoders take long to import


def _known_kind(kind: str) -> str:
    kinds = tuple(dict.fromkeys([*_BUILT_IN, *COLUMNS.names()]))
    if kind in kinds:
        return kind
    choice: Any = Literal[kinds]  # whose error is explained like that of any other choice
    return str(TypeAdapter(choice).validate_python(kind))


Kind = Annotated[str, Field(examples=_BUILT_IN), AfterValidator(_known_kind), any_case]


@register_data("table")
def table(
    splitter: Splitter,
    context: LoadContext,
    path: Path,
    target: str | list[str],
    validation_path: Path | None = None,
    test_path: Path | None = None,
    ignore: Annotated[Sequence[str], one_or_many] = (),
    columns: Mapping[str, Kind] | None = None,
    label_map: Mapping[str, str] | None = None,
    weight: str | None = None,
    group_by: str | None = None,
    order_by: Literal[False] | str | None = None,
    header: bool | None = None,
    delimiter: Delimiter | None = None,
    decimal: Decimal | None = None,
    day_first: bool | None = None,
    sheet: str | None = None,
    encoding: Encoding | None = None,
    skip_rows: Lines | None = None,
    missing: Missing | None = None,
    limits: Limits | None = None,
    category_map: Mapping[str, Mapping[str, str]] | None = None,
    case_sensitive: Annotated[Sequence[str], one_or_many] = (),
    image_preset: Preset | None = None,
) -> Data:
    """A CSV, TSV, Parquet, JSON Lines or xlsx file, with a column to predict."""
    from runner.data.columns.request import TableRequest
    from runner.data.sources.table.loading import load_table

    paths = {"train": path, "validation": validation_path, "test": test_path}
    request = TableRequest(
        sources={split: file for split, file in paths.items() if file},
        targets=[target] if isinstance(target, str) else target,
        ignore=ignore,
        kinds=columns or {},
        label_map=label_map or {},
        category_map=category_map or {},
        case_sensitive=case_sensitive,
        weight=weight,
        image_preset=image_preset or FOR_IMAGES,
        group_by=group_by,
        order_by=order_by,
        dialect=Dialect(header, delimiter, decimal, day_first, sheet, encoding, skip_rows, missing, limits),
    )
    return load_table(request, splitter, context)
