"""The commented configs that `runner init` writes."""

import os
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

import runner.training  # noqa: F401  (registers the built-ins)
from runner.aliases import JsonObject
from runner.cli.starters import pretrained
from runner.cli.starters.naming import run_name
from runner.cli.starters.templates import template_for
from runner.config.compose import compose
from runner.config.document import Document
from runner.config.schema import Config
from runner.config.sections import check_config, check_structure
from runner.config.values import to_plain
from runner.config.yaml_io import dump_inline
from runner.data.prepare import PreparedData, prepare_data
from runner.data.spec import LoadContext
from runner.data.splits import ArraySplit
from runner.data.targets.encoding import named_positive
from runner.data.targets.logarithm import suits_logarithm
from runner.display.live.reporter import Reporter
from runner.errors import UsageError

_FOLDER = Path(__file__).parent


def header(file: Path) -> str:
    """Return the comment at the top of a config, which says how to use it."""
    name = shlex.quote(str(file))
    return (
        f"# Train:             runner train {name}\n"
        f"# Change a setting:  runner train {name} optimizer.learning_rate=1e-3\n"
        "# See the choices:   runner list\n\n"
    )


def for_digits() -> str:
    """Return a config that needs no data."""
    return (_FOLDER / "digits.yaml").read_text()


def for_data(
    path: Path, targets: Sequence[str], overrides: Sequence[str], home: Path, reporter: Reporter, forecast: JsonObject
) -> str:
    """Return a config for the data as it really reads, with paths relative to `home`. Show what was decided.

    `forecast` holds the settings that make a table a series, if it is one.
    """
    source = _source(path, targets, overrides, forecast)
    model = _asked_model(overrides)
    document, config, data = _read(source, model or "mlp", overrides, reporter)
    if model is None and pretrained.suits(data):
        model = "pretrained"
        document, config, data = _read(source, model, overrides, reporter)  # at the size that it prefers
    with document.placing_errors():
        if model == "pretrained":
            template = pretrained.template(data, _given(document, "model", config.architecture.parameters, home))
        else:
            template = template_for(data)
    if model == "cnn" and template.file != "images.yaml":
        raise UsageError(f"model=cnn is for images, and {path} holds none.")
    lines = _data_lines(_given(document, "data", dict(config.source.parameters) | vars(data.settings), home), data)
    task = next(iter(data.spec.targets.values())).describe()
    advice = [] if model else pretrained.advice(data)
    if _suits_logarithm(data):
        lines.append("  # target_transform: log  # if errors matter in percent: the target has a long tail")
        advice.append("The target is positive and skewed. If errors matter in percent, set data.target_transform: log.")
    reporter.tell([*data.notes, f"Task: {task}", *advice], data.source.warnings)
    return template.filled(dump_inline(run_name(path, targets)), "\n".join(lines))


def _asked_model(overrides: Sequence[str]) -> str | None:
    """Return the model that the overrides choose, if any, and refuse those that `init` can't honour."""
    others = [each for each in overrides if not each.startswith("data.")]
    if others in (["model=cnn"], ["model.name=cnn"]):
        return "cnn"
    for each in others:
        key, _, value = each.partition("=")
        if not (value == "pretrained" if key in ("model", "model.name") else key.startswith("model.")):
            taken = "settings of `data`, model=pretrained with its settings, and model=cnn"
            raise UsageError(f"{each}: init takes only {taken}. Edit the rest in the file that it writes.")
    return "pretrained" if others else None


def _read(
    source: JsonObject, model: str, overrides: Sequence[str], reporter: Reporter
) -> tuple[Document, Config, PreparedData]:
    document = compose({"data": source, "model": {"name": model}}, overrides, label=str(source["path"]), stored=True)
    with document.placing_errors():
        check_structure(document, print)
        config = check_config(document, [], "", print)
        return document, config, prepare_data(config, LoadContext(progress=reporter.progress, is_init=True))


def _given(document: Document, section: str, checked: Mapping[str, object], home: Path) -> JsonObject:
    """Return the settings that a section names, with their checked values."""
    given = {key: checked.get(key, value) for key, value in document.values[section].items()}
    written: JsonObject = to_plain(
        {key: _as_written(value, home.resolve()) if isinstance(value, Path) else value for key, value in given.items()}
    )
    return written


def _suits_logarithm(data: PreparedData) -> bool:
    train, targets = data.splits["train"], data.spec.targets
    if data.settings.target_transform or data.source.standardised or not isinstance(train, ArraySplit):
        return False
    numbers = {name: target for name, target in targets.items() if target.task == "regression"}
    values = [target.in_units(train.labels(name).reshape(-1, target.outputs)) for name, target in numbers.items()]
    return bool(values) and all(suits_logarithm(column) for each in values for column in each.T)


def _as_written(path: Path, home: Path) -> str:
    """Return a path as the config gives it: relative where the data is near, so that the two can move together."""
    return os.path.relpath(path, home) if path.is_relative_to(home.parent) else str(path)


def _source(path: Path, targets: Sequence[str], overrides: Sequence[str], forecast: JsonObject) -> JsonObject:
    """Return the `data` section for what lies at the path."""
    from runner.data.sources.table import starter as table_source

    if not path.exists():
        raise UsageError(f"There is no {path}.")
    if table_source.is_table(path):
        return table_source.source_settings(path, targets, overrides) | forecast
    if targets or forecast:
        raise UsageError(f"{'--time' if forecast else '--target'} is for tables, and {path} is not one.")
    return {"name": "arrays" if not path.is_dir() or any(path.glob("*.npy")) else "image_folder", "path": path}


def _data_lines(given: JsonObject, data: PreparedData) -> list[str]:
    """Return the `data` section: the given settings, then the preprocessor's own lines, which replace any of them."""
    own = data.source.preprocessor.starter_lines(given) if data.source.preprocessor else []
    settings = {key: value for key, value in given.items() if not any(line.startswith(f"{key}:") for line in own)}
    settings["task"], classes = data.spec.task, next(iter(data.spec.targets.values())).classes or ()
    if data.settings.positive and "positive" not in given and named_positive(classes) is None:
        own = [
            f"positive: {dump_inline(data.settings.positive)}  # what precision and recall are about",
            *own,
        ]
    if given["name"] == "image_folder":
        settings["size"] = list(data.spec.input_shape[:2])
        if "augment" not in given:
            own = [*own, "# augment: [{name: RandomFlip, mode: horizontal}, {name: RandomRotation, factor: 0.05}]"]
    return [f"  {line}" for line in (*(f"{key}: {dump_inline(value)}" for key, value in settings.items()), *own)]
