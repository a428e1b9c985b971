"""The `blend` list: the members whose predictions are averaged."""

from dataclasses import dataclass, field
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from runner.aliases import JsonObject
from runner.config.checking import Checker
from runner.config.document import Document
from runner.errors import KeyPath, bad_setting, suggest
from runner.plugins.names import find_name
from runner.plugins.signatures import read_signature

MODEL = "model"
Kind = Literal["boosted", "random_cuts", "shallow", "subsampled", "extra"]
_PATH = ("blend",)


@dataclass(frozen=True)
class Network:
    """The config's own model."""

    name: ClassVar[str] = MODEL


@dataclass(frozen=True)
class Trees:
    """Forests of several kinds. All but `extra` are boosted, and take the first four settings."""

    name: ClassVar[str] = "trees"

    learning_rate: Annotated[float, Field(gt=0, le=1)] = 0.1
    rounds: Annotated[int, Field(gt=0, le=100_000)] = 1000  # at most: they end once the held-out loss stops falling
    leaves: Annotated[int, Field(ge=2, le=4096)] = 31
    depth: Annotated[int, Field(gt=0, le=32)] = 8
    kinds: Annotated[list[Kind], Field(min_length=1)] = field(
        default_factory=lambda: ["boosted", "random_cuts", "extra"]
    )
    extra_trees: Annotated[int, Field(gt=0, le=10_000)] = 60  # how many the kind `extra` has


@dataclass(frozen=True)
class Linear:
    """A linear or logistic model."""

    name: ClassVar[str] = "linear"


Part = Network | Trees | Linear
PARTS: dict[str, type[Part]] = {each.name: each for each in (Network, Trees, Linear)}


def check_blend(document: Document) -> list[Part]:
    """Return the members. Without a blend, or with the model alone, there are none."""
    given = document.values.get("blend") or []
    entries = list(PARTS) if given is True else given if isinstance(given, list) else [given]
    parts: dict[str, Part] = {}
    for index, entry in enumerate(entries):
        part = _part(document, entry, (*_PATH, index))
        if part.name in parts:
            raise bad_setting((*_PATH, index), f"{part.name} is listed twice.")
        parts[part.name] = part
    return [] if list(parts) == [MODEL] else list(parts.values())


def _part(document: Document, entry: object, path: KeyPath) -> Part:
    settings = dict(entry) if isinstance(entry, dict) else {"name": entry}
    if len(settings) == 1 and "name" not in settings:  # as in `trees: {depth: 4}`
        ((name, own),) = settings.items()
        settings = {"name": name} | own if isinstance(own, dict) else settings
    if "name" not in settings:
        raise bad_setting(path, "needs a name, as in {name: trees, depth: 4}.")
    given = str(settings.pop("name"))
    if (name := find_name(given, PARTS)) is None:
        raise bad_setting(path, f"a blend has no member {given!r}. {suggest(given, PARTS)}")
    if name == MODEL and settings:
        raise bad_setting(path, "the settings of the model stand in the section `model`.")
    return PARTS[name](**Checker(document).section(read_signature(PARTS[name]), settings, path, name))


def as_entries(parts: list[Part]) -> list[JsonObject]:
    """Return the members as a config lists them, with every setting."""
    return [{"name": each.name, **vars(each)} for each in parts]
