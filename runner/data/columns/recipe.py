"""What the recipes for tables and for series share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from runner.aliases import JsonObject
from runner.config.checking import Checker
from runner.config.compose import compose
from runner.config.yaml_io import dump_inline
from runner.data.recipe import InitRequest, Recipe, calibrate_line, folds_section, for_backbone
from runner.data.splits import ArraySplit
from runner.errors import UsageError
from runner.hub import FOR_TEXT
from runner.plugins.signatures import read_signature
from runner.tables.settings import Dialect

if TYPE_CHECKING:
    from runner.data.columns.schema import TableSchema
    from runner.data.prepare import PreparedData

_TEXT_FOLDS, _FEW_CHARACTERS = 5, 1_000_000  # each fold passes all the text through a backbone


class ColumnsRecipe(Recipe):
    """For data in columns, of which --target names some."""

    def claims(self, request: InitRequest) -> bool:
        """Take any file but an .npz, and a folder of Parquet parts."""
        from runner.tables.files.typed import parquet_parts

        return bool(parquet_parts(request.path)) if request.path.is_dir() else request.path.suffix.lower() != ".npz"

    def source_settings(self, request: InitRequest) -> JsonObject:
        """Without a target, list the table's columns in an error."""
        from runner.tables.files.reader import read_blocks
        from runner.tables.options import ReadOptions

        path, targets = request.path, request.targets
        if targets:
            return {"path": path, "target": targets[0] if len(targets) == 1 else list(targets)}
        table = next(read_blocks(path, ReadOptions(given_dialect(request))))
        raise UsageError(f"Name the column to predict with --target COLUMN. {path} has: {table.listed_columns()}.")

    def pretrained_training(self, data: PreparedData, given: JsonObject) -> str:
        """For columns of text."""
        if not data.spec.text_inputs:
            return super().pretrained_training(data, given)
        model = {"preset": FOR_TEXT, "frozen": True, "units": [512]} | given
        folds = _TEXT_FOLDS if model["frozen"] and _characters(data) <= _FEW_CHARACTERS else 1
        return for_backbone(data, model, calibrate_line(data) + folds_section(data, folds))


def _characters(data: PreparedData) -> int:
    """Return about how much text the training split has."""
    train = data.splits["train"]
    assert isinstance(train, ArraySplit)
    step = max(1, len(train) // 1000)
    sample = train.take(slice(None, None, step))["x"]
    return step * sum(len(text) for name in data.spec.text_inputs for text in sample[name])


def given_dialect(request: InitRequest) -> Dialect:
    """Return what the command line says about how the file is written."""
    document, signature = compose({"data": {}}, request.overrides), read_signature(Dialect)
    given = {key: value for key, value in document.values["data"].items() if key in signature.parameters}
    with document.placing_errors():
        return Dialect(**Checker(document).section(signature, given, ("data",)))


def column_lines(table: TableSchema, kinds: Mapping[str, str], choices: str, given: JsonObject) -> list[str]:
    """Return the lines that give these columns' kinds, and that list the columns which are left out."""
    lines = [] if table.dialect.header or "header" in given else ["header: false"]
    lines += [f"columns:  # {choices}"] if kinds else []
    lines += [f"  {dump_inline(name)}: {kind}" for name, kind in kinds.items()]
    if ignored := dict.fromkeys(given.get("ignore", ()), "as asked") | table.left_out:
        lines += ["ignore:", *(f"  - {dump_inline(name)}  # {reason}" for name, reason in ignored.items())]
    return lines
