"""The commented configs that `runner init` writes."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

import runner.training  # noqa: F401  (registers the built-ins)
from runner import runtime
from runner.aliases import JsonObject
from runner.config.compose import compose
from runner.config.document import Document
from runner.config.plugin_list import snapshot_plugins
from runner.config.schema import Config
from runner.config.sections import check_config, check_structure
from runner.config.values import to_plain
from runner.config.yaml_io import dump_inline
from runner.data.prepare import PreparedData, prepare_data
from runner.data.recipe import InitRequest, Recipe, holds_images
from runner.data.spec import LoadContext
from runner.data.splits import ArraySplit
from runner.data.targets.encoding import named_positive
from runner.data.targets.logarithm import suits_logarithm
from runner.display.live.reporter import Reporter
from runner.errors import UsageError
from runner.plugins.loading import load_plugins
from runner.plugins.registry import RECIPES

_FOLDER = Path(__file__).parent
_SPLIT = r"train(ing)?|test|val(id(ation)?)?"
_COMMON = "data|set|input|table|export|raw|all|csv|download|tmp|book|sheet|untitled|part"
_SAYS_NOTHING = re.compile(rf"(?i)(({_SPLIT}|{_COMMON})s?[\W_\d]*)*")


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


def for_data(request: InitRequest, home: Path, reporter: Reporter) -> str:
    """Return a config for the data as it really reads, with paths relative to `home`. Show what was decided."""
    plugins = _load_plugins(request.overrides, home)
    source, claimant = _source(request)
    model = _asked_model(request.overrides, claimant.pretrained_model)
    document, config, data = _read(source, model or claimant.model, request.overrides, reporter)
    registered = RECIPES.find(config.source.component.name)
    recipe: Recipe = registered.target() if registered else Recipe()
    if model is None and recipe.prefers_pretrained(data):
        model = "pretrained"
        document, config, data = _read(source, model, request.overrides, reporter)  # at the size that it prefers
    if request.effort and (recipe.effort is None or model == "pretrained"):
        raise UsageError(
            f"--effort is for a table with model=tabular, and this is {model or config.source.component.name}."
        )
    recipe.effort = request.effort or recipe.effort
    if model == "cnn" and not holds_images(data):
        raise UsageError(f"model=cnn is for images, and {request.path} holds none.")
    with document.placing_errors():
        if config.architecture.component.name == recipe.pretrained_model:
            rest = recipe.pretrained_training(data, _given(document, "model", config.architecture.parameters, home))
        else:
            rest = recipe.training(data)
    given = _given(document, "data", dict(config.source.parameters) | vars(data.settings), home)
    lines, advice = _data_lines(given, data, recipe), [] if model else recipe.advice(data)
    if _suits_logarithm(data):
        lines.append("  # target_transform: log  # if errors matter in percent: the target has a long tail")
        advice.append("The target is positive and skewed. If errors matter in percent, set data.target_transform: log.")
    task = [f"Task: {target.describe()}" for target in data.spec.targets.values() if target.outputs][:1]
    reporter.tell([*data.notes, *task, *advice], data.source.warnings)
    top = [f"name: {dump_inline(run_name(request.path, request.targets))}", "seed: 0"]
    top += [f"plugins: {dump_inline(plugins)}"] if plugins else []
    return "\n".join([*top, "", "data:", *lines, "", rest])


def _load_plugins(overrides: Sequence[str], home: Path) -> list[str]:
    """Load the plugins that the overrides name, and return them as a config in `home` lists them."""
    document = compose({}, [each for each in overrides if each.startswith("plugins=")])
    with document.placing_errors():
        snapshot = snapshot_plugins(document)
    if not snapshot.entries:
        return []
    runtime.import_tensorflow()
    load_plugins(snapshot)
    listed = document.values["plugins"]
    names = listed if isinstance(listed, list) else [listed]
    return [_as_written(Path(each).resolve(), home.resolve()) if each.endswith(".py") else each for each in names]


def _asked_model(overrides: Sequence[str], pretrained: str) -> str | None:
    """Return the model that the overrides choose, if any, and refuse those that `init` can't honour."""
    others = [each for each in overrides if not each.startswith(("data.", "plugins="))]
    if others in (["model=cnn"], ["model.name=cnn"]):
        return "cnn"
    for each in others:
        key, _, value = each.partition("=")
        if not (value == pretrained if key in ("model", "model.name") else key.startswith("model.")):
            taken = f"settings of `data`, plugins, model={pretrained} with its settings, and model=cnn"
            raise UsageError(f"{each}: init takes only {taken}. Edit the rest in the file that it writes.")
    return pretrained if others else None


def _read(
    source: JsonObject, model: str, overrides: Sequence[str], reporter: Reporter
) -> tuple[Document, Config, PreparedData]:
    document = compose({"data": source, "model": {"name": model}}, overrides, label=str(source["path"]), stored=True)
    with document.placing_errors():
        check_structure(document, print)
        config = check_config(document)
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
    numbers = {name: target for name, target in targets.items() if target.setting == "regression"}
    values = [target.in_units(train.labels(name).reshape(-1, target.outputs)) for name, target in numbers.items()]
    return bool(values) and all(suits_logarithm(column) for each in values for column in each.T)


def _as_written(path: Path, home: Path) -> str:
    """Return a path as the config gives it: relative where the data is near, so that the two can move together."""
    return os.path.relpath(path, home) if path.is_relative_to(home.parent) else str(path)


def _source(request: InitRequest) -> tuple[JsonObject, Recipe]:
    """Return the `data` section from the first recipe that claims the path, and that recipe."""
    if not request.path.exists():
        raise UsageError(f"There is no {request.path}.")
    for component in sorted(RECIPES.components.values(), key=lambda each: each.target().rank):
        recipe: Recipe = component.target()
        if recipe.claims(request):
            return {"name": component.name} | recipe.source_settings(request), recipe
    raise UsageError(f"{request.path} holds no kind of data that init knows.")


def _data_lines(given: JsonObject, data: PreparedData, recipe: Recipe) -> list[str]:
    """Return the `data` section: the given settings, then the recipe's own lines, which replace any of them."""
    own = recipe.data_lines(data, given)
    settings = {key: value for key, value in given.items() if not any(line.startswith(f"{key}:") for line in own)}
    target = next(iter(data.spec.targets.values()))
    settings |= {"task": data.spec.task} if target.outputs else {}
    classes = target.classes or ()
    if data.settings.positive and "positive" not in given and named_positive(classes) is None:
        own = [
            f"positive: {dump_inline(data.settings.positive)}  # what precision and recall are about",
            *own,
        ]
    return [f"  {line}" for line in (*(f"{key}: {dump_inline(value)}" for key, value in settings.items()), *own)]


def run_name(path: Path, targets: Sequence[str]) -> str:
    """Return the data's own name. For one such as train.csv, return its folder's name and the target's."""
    stem = path.resolve().name.partition(".")[0]
    if not _SAYS_NOTHING.fullmatch(stem):
        return re.sub(rf"(?i)[-_ ]({_SPLIT})$|^({_SPLIT})[-_ ]", "", stem)
    folders = (folder for folder in path.resolve().parents[:2] if folder != Path.home())
    folder = next((each.name for each in folders if not _SAYS_NOTHING.fullmatch(each.name)), "")
    words = re.findall(r"\w+", " ".join([folder, *targets[:2]]))
    return "-".join(words)[:60] or "run"
