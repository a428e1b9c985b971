"""The commented configs that `runner init` writes."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import runner.training  # noqa: F401  (registers the built-ins)
from runner.config.compose import compose
from runner.config.sections import check_config, check_structure
from runner.config.values import to_plain
from runner.config.yaml_io import dump_inline
from runner.data.prepare import PreparedData, prepare_data
from runner.errors import UsageError

_FOLDER = Path(__file__).parent
_FEW_ROWS, _MANY_ROWS = 2_000, 20_000


def header(file: Path) -> str:
    name = shlex.quote(str(file))
    return (
        f"# Train:             runner train {name}\n"
        f"# Change a setting:  runner train {name} optimizer.learning_rate=1e-3\n"
        "# See the choices:   runner list\n\n"
    )


def for_digits() -> str:
    return (_FOLDER / "digits.yaml").read_text()


def for_data(path: Path, targets: Sequence[str], overrides: Sequence[str], home: Path) -> tuple[str, list[str]]:
    """A config for the data as it really reads, with paths relative to `home`; and what was decided about it."""
    if other := next((each for each in overrides if not each.startswith("data.")), None):
        raise UsageError(f"{other}: init takes settings of `data` only. Edit the rest in the file that it writes.")
    document = compose({"data": _source(path, targets), "model": "mlp"}, overrides, label=str(path), stored=True)
    with document.placing_errors():
        check_structure(document, print)
        config = check_config(document, [], "", print)
        data = prepare_data(config)
    known = dict(config.source.parameters) | vars(data.settings)
    given = {key: known.get(key, value) for key, value in document.values["data"].items()}
    given = {
        key: _as_written(value, home.resolve()) if isinstance(value, Path) else value for key, value in given.items()
    }
    lines = _data_lines(to_plain(given), data)
    shape, rows = data.spec.input_shape, data.rows["train"] or 0
    template = (_FOLDER / ("images.yaml" if len(shape) == 3 else "vectors.yaml")).read_text()
    batch_size = 32 if rows < _FEW_ROWS or len(shape) == 3 else 64 if rows < _MANY_ROWS else 128
    text = template.format(
        name=dump_inline(path.name.partition(".")[0] or "run"), data="\n".join(lines), batch_size=batch_size
    )
    return text, [*data.notes, f"Task: {next(iter(data.spec.targets.values())).describe()}"]


def _as_written(path: Path, home: Path) -> str:
    """Relative where the data is near, so that the two can move together."""
    return os.path.relpath(path, home) if path.is_relative_to(home.parent) else str(path)


def _source(path: Path, targets: Sequence[str]) -> dict[str, Any]:
    if not path.exists():
        raise UsageError(f"There is no {path}.")
    if path.is_dir() or path.suffix.lower() == ".npz":
        if targets:
            raise UsageError(f"--target is for tables, and {path} is not one.")
        return {"name": "arrays" if not path.is_dir() or any(path.glob("*.npy")) else "image_folder", "path": path}
    if not targets:
        from runner.data.sources.table.dialect import Dialect
        from runner.data.sources.table.reading import read_table

        names = ", ".join(read_table(path, Dialect(), ()).cells.columns)
        raise UsageError(f"Name the column to predict with --target COLUMN. {path} has: {names}.")
    return {"name": "table", "path": path, "target": targets[0] if len(targets) == 1 else list(targets)}


def _data_lines(given: dict[str, Any], data: PreparedData) -> list[str]:
    table = data.spec.preprocessing.get("table")
    settings = {key: value for key, value in given.items() if key not in ("columns", "ignore")} | {
        "task": data.spec.task
    }
    if table and not table["dialect"]["header"]:
        settings["header"] = False
    if given["name"] == "image_folder":
        settings["size"] = list(data.spec.input_shape[:2])
    lines = [f"  {key}: {dump_inline(value)}" for key, value in settings.items()]
    if given["name"] == "image_folder" and "augment" not in given:
        lines.append("  # augment: [{name: RandomFlip, mode: horizontal}, {name: RandomRotation, factor: 0.05}]")
    if table:
        lines.append("  columns:  # number, category or date")
        lines += [f"    {dump_inline(each['column'])}: {each['kind']}" for each in table["encoder"]["features"]]
        if ignored := dict.fromkeys(given.get("ignore", ()), "as asked") | table["left_out"]:
            lines += ["  ignore:", *(f"    - {dump_inline(name)}  # {reason}" for name, reason in ignored.items())]
        lines.append("  # For splits that don't leak, add group_by: COLUMN or order_by: COLUMN.")
    return lines
