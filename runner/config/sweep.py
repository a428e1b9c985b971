"""The `sweep` section, and the config of each of its trials."""

import copy
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from runner.aliases import JsonObject
from runner.config.checking import Checker
from runner.config.compose import assign
from runner.config.document import OVERRIDE_RANK, Document, Place, key_path, split_key
from runner.config.environment import conceal, with_references
from runner.config.references.expansion import expand_on_the_way, expand_references, fix_environment
from runner.config.references.lookup import templates_in
from runner.config.references.templates import Template
from runner.config.schema import Count, Mode, Seed, any_case
from runner.config.sections import SECTIONS
from runner.config.space import (
    MAX_POINTS,
    Point,
    Range,
    Space,
    chooses_component,
    probes,
    read_dimension,
    size_of,
    values_of,
)
from runner.errors import ConfigError, SettingError, bad_setting, dotted, suggest

TO_TARGET = ("seconds_to_target", "steps_to_target")
_FIXED = ("training.threads", "training.onednn")  # a process can't change these between its trials
_MOST_PROBES = 32
_SWEEP_RANK = OVERRIDE_RANK + 1


@dataclass
class SweepSettings:
    """The keys of the `sweep` section."""

    parameters: JsonObject
    method: Annotated[Literal["grid", "random", "tpe"] | None, any_case] = None
    trials: Count | None = None
    seeds: list[Seed] | None = None
    objective: str | None = None
    mode: Annotated[Mode | None, any_case] = None
    prune: bool = False


@dataclass
class Sweep:
    """A config with a checked `sweep` section."""

    document: Document  # with its sweep section
    settings: SweepSettings
    space: Space

    @property
    def name(self) -> str | None:
        """The config's `name`, unless it has none or each trial has its own."""
        name = self.document.place(("name",)).template or self.document.values.get("name")
        return str(name) if name and not self.names_its_runs else None

    @property
    def names_its_runs(self) -> bool:
        """Whether `name` refers to a swept setting. If not, runs are named after the sweep and their trial."""
        return isinstance(self.document.values.get("name"), Template)

    @property
    def total(self) -> int:
        """The number of trials. No point is tried twice, so a small space ends a search early."""
        return int(min(self.settings.trials or MAX_POINTS, size_of(self.space)))

    def document_at(self, point: Point) -> Document:
        """Return the config of the trial with these values.

        An outer key applies before an inner one, and the choice of a component before its settings.
        """
        document, variables = copy.deepcopy(self.document), self.document.variables
        for key in sorted(point, key=lambda key: (len(split_key(key)), not chooses_component(key, [point[key]]))):
            place = self.document.place(("sweep", "parameters", key))
            assign(document, key, with_references(point[key], variables), Place(place.label, place.folder, _SWEEP_RANK))
        expand_references(document)
        del document.values["sweep"]
        return document


def read_sweep(document: Document) -> Sweep:
    """Check a config's `sweep` section, and return the search that it describes.

    Compose the document with `expand=False`, so that its references can follow each trial's values.
    """
    expand_for_sweep(document)
    given, checker = document.values.get("sweep"), Checker(document)
    if not isinstance(given, dict):
        example = "`sweep: {parameters: {optimizer.learning_rate: [0.001, 0.01]}}`"
        if document.has("script"):
            raise SettingError(("sweep",), "a sweep needs values to try for a flag, such as 'lr=[0.1,0.01]'.")
        raise SettingError(("sweep",), f"a sweep needs a 'sweep' section, such as {example}.")
    settings = checker.settings(SweepSettings, given, ("sweep",))
    space = {}
    for key, values in settings.parameters.items():
        if values is not None:  # an empty value removes what an extended file sweeps
            _check_key(document, settings, key)
            space[key] = read_dimension(checker, values, ("sweep", "parameters", key))
    if not space:
        raise bad_setting(("sweep", "parameters"), "name at least one setting to search.")
    settings = replace(settings, method=settings.method or ("tpe" if settings.trials else "grid"))
    _check_method(settings, space)
    _check_objective(settings)
    if settings.seeds is not None and not 0 < len(settings.seeds) == len(set(settings.seeds)):
        raise bad_setting(("sweep", "seeds"), "give one seed or more, and none twice.")
    if settings.seeds and document.place(("seed",)).rank == OVERRIDE_RANK and settings.method == "grid":
        raise bad_setting(("seed",), "has no effect, since sweep.seeds gives each run its seed.")
    return Sweep(document, settings, space)


def expand_for_sweep(document: Document) -> None:
    """Fix the environment, and expand each reference that is the same in all trials. The rest wait for a trial."""
    fix_environment(document)
    preview = copy.deepcopy(document)  # the swept keys may themselves come from a reference
    expand_on_the_way(preview, ("sweep", "parameters"))
    parameters = preview.get(("sweep", "parameters"))
    entries = parameters.items() if isinstance(parameters, dict) else ()
    swept = [key_path(key) for key, values in entries if values is not None]
    swept.append(("name",))  # each trial's run has its own
    if preview.has("sweep", "seeds"):
        swept.append(("seed",))
    for section in ((), ("sweep",)):
        expand_references(document, section, pending=swept)
    for path in (*templates_in(document, ("sweep",)), *templates_in(document, ("plugins",))):
        cause = "is read once for the whole sweep, so it can't refer to a swept setting."
        raise ConfigError(f"{document.place(path).label}: {dotted(path)}: {cause}")
    conceal(document, ("sweep", "parameters"))  # each trial's values are stored and shown


def require_one_split(sweep: Sweep) -> None:
    """Refuse a new sweep whose trials differ in `data.split_seed`, however that comes about."""
    path = ("data", "split_seed")
    trials = [sweep.document_at(point) for point in probes(sweep.space, _MOST_PROBES)]
    for trial in trials:
        if (trial.get(path) or 0) != (trials[0].get(path) or 0):
            raise ConfigError(
                f"{trial.place(path).label}: data.split_seed can't be swept: each trial would be scored on other rows, "
                "and the luckiest split would win. To see how much results vary by chance, use sweep.seeds."
            )


def _check_key(document: Document, settings: SweepSettings, key: str) -> None:
    path, names = ("sweep", "parameters", key), split_key(key)
    if document.has("script") and names[0] not in ("flags", "hooks", "seed"):
        raise bad_setting(path, f"is not a setting that can be swept. For a flag of the script, write flags.{key}.")
    if not all(names) or (names[0] not in SECTIONS and key not in ("seed", "blend") and not document.has("script")):
        advice = suggest(names[0], SECTIONS) if len(names) > 1 else "Give its whole key, such as training.batch_size."
        raise bad_setting(path, f"is not a setting that can be swept. {advice}")
    if key in _FIXED:
        raise bad_setting(path, "is fixed when the sweep starts, and can't be swept.")
    if key == "seed" and settings.seeds:
        raise bad_setting(path, "sweep.seeds already gives each run its seed.")
    if key == "training.monitor" and not settings.objective:
        raise bad_setting(path, "trials with different monitors need one sweep.objective to be ranked by.")
    setting = key_path(key)
    overridden = document.places.get(setting)
    if overridden and overridden.rank == OVERRIDE_RANK and not isinstance(document.get(setting), dict):
        raise bad_setting(
            setting, f"is swept, so this has no effect. To keep it at one value, add sweep.parameters.{key}= too."
        )


def _check_method(settings: SweepSettings, space: Space) -> None:
    if settings.method != "grid":
        if settings.trials is None:
            raise bad_setting(("sweep", "method"), f"{settings.method} needs sweep.trials, such as `trials: 20`.")
        return
    if settings.trials is not None:
        raise bad_setting(("sweep", "trials"), "a grid tries each of its points. Remove this, or use random or tpe.")
    for key, dimension in space.items():
        if isinstance(dimension, Range) and (values_of(dimension) is None or dimension.log):
            advice = "Add `points: N`, or give sweep.trials for a search by random or tpe."
            raise bad_setting(("sweep", "parameters", key), f"a grid can't try a whole range. {advice}")
    if size_of(space) > MAX_POINTS:
        raise bad_setting(("sweep", "parameters"), f"a grid of {size_of(space):,} points is too large. Use tpe.")


def _check_objective(settings: SweepSettings) -> None:
    objective = settings.objective or ""
    if objective.startswith(("test_", "test.")):
        cause = "a sweep never ranks on the test split, whose score would then be too good"
        raise bad_setting(("sweep", "objective"), f"{cause}. Use val_{objective[5:]}.")
    if objective in TO_TARGET and settings.prune:
        raise bad_setting(("sweep", "prune"), f"can't go with {objective}. hooks.time_limit ends the slow trials.")
    if objective in TO_TARGET and settings.mode == "max":
        raise bad_setting(("sweep", "mode"), f"a lower {objective} is always better.")
