"""What `runner init` writes for a table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from runner.aliases import JsonObject
from runner.config.checking import Checker
from runner.config.compose import compose
from runner.config.yaml_io import dump_inline
from runner.errors import UsageError
from runner.plugins.signatures import read_signature
from runner.tables.files.reader import read_blocks
from runner.tables.files.typed import parquet_parts
from runner.tables.options import ReadOptions
from runner.tables.settings import Dialect

if TYPE_CHECKING:
    from runner.data.sources.table.preprocessor import TablePreprocessor


def is_table(path: Path) -> bool:
    """Whether `init` takes the path for a table: any file but an .npz, or a folder of Parquet parts."""
    return bool(parquet_parts(path)) if path.is_dir() else path.suffix.lower() != ".npz"


def source_settings(path: Path, targets: Sequence[str], overrides: Sequence[str]) -> JsonObject:
    """Return the `data` section for a table. Without a target, list its columns in an error."""
    if targets:
        return {"name": "table", "path": path, "target": targets[0] if len(targets) == 1 else list(targets)}
    document, signature = compose({"data": {}}, overrides), read_signature(Dialect)
    given = {key: value for key, value in document.values["data"].items() if key in signature.parameters}
    with document.placing_errors():
        dialect = Dialect(**Checker(document, print).section(signature, given, ("data",)))
    table = next(read_blocks(path, ReadOptions(dialect)))
    raise UsageError(f"Name the column to predict with --target COLUMN. {path} has: {table.listed_columns()}.")


def starter_lines(table: TablePreprocessor, given: JsonObject) -> list[str]:
    """Return the lines of the `data` section that say what was decided about the columns."""
    lines = column_lines(table, table.kinds, "number, category, date or text", given)
    if table.time_column:
        lines.append(f"order_by: {dump_inline(table.time_column)}  # a time series: the latest rows are held out")
    elif not given.get("group_by") and given.get("order_by") is None:
        lines.append("# For splits that don't leak, add group_by: COLUMN or order_by: COLUMN.")
    return lines


def column_lines(table: TablePreprocessor, kinds: Mapping[str, str], choices: str, given: JsonObject) -> list[str]:
    """Return the lines that give these columns' kinds, and that list the columns which are left out."""
    lines = [] if table.dialect.header or "header" in given else ["header: false"]
    lines.append(f"columns:  # {choices}")
    lines += [f"  {dump_inline(name)}: {kind}" for name, kind in kinds.items()]
    if ignored := dict.fromkeys(given.get("ignore", ()), "as asked") | table.left_out:
        lines += ["ignore:", *(f"  - {dump_inline(name)}  # {reason}" for name, reason in ignored.items())]
    return lines
