"""A config that names a `script`, in place of data and a model."""

import copy
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal

from runner.aliases import JsonObject, Note
from runner.config.checking import Checker
from runner.config.compose import MODEL_SECTIONS
from runner.config.document import SCRIPT_KEYS, Document
from runner.config.environment import concealed
from runner.config.schema import Count, Mode, any_case
from runner.config.sections import check_top
from runner.config.sections.components import check_hooks
from runner.config.values import flatten, to_plain
from runner.errors import SettingError, bad_setting, suggest
from runner.plugins.signatures import read_signature
from runner.plugins.snapshot import Snapshot, SourceModule


@dataclass(frozen=True)
class ScriptTraining:
    """The `training` section. The rest of it is the script's to say."""

    monitor: str | None = None
    mode: Annotated[Mode | None, any_case] = None
    log_every_steps: Count | None = None
    threads: Annotated[Literal["auto"] | Count, any_case] = "auto"
    onednn: Annotated[Literal["auto"] | bool, any_case] = "auto"


@dataclass(frozen=True)
class ScriptConfig:
    """Such a config, checked as far as that needs no plugin. The script is the last of the snapshot's entries."""

    document: Document
    code: Snapshot
    name: str
    seed: int
    tags: list[str]
    training: ScriptTraining
    args: list[str]
    flags: JsonObject = field(default_factory=dict)  # those that are given, by dotted name

    @property
    def script(self) -> SourceModule:
        """The script itself."""
        return self.code.modules[self.code.entries[-1]]

    def to_mapping(self, note: Note) -> JsonObject:
        """Return plain data that reads back as this config, beside source/. The plugins must be loaded."""
        *plugins, script = self.code.as_listed("source")
        hooks = {label: hook.to_mapping() for label, hook in check_hooks(self.document, note).items()}
        mapping = {"name": self.name, "seed": self.seed, "tags": self.tags, "script": script, "args": self.args}
        mapping |= {"flags": self.document.values.get("flags") or {}, "plugins": plugins, "hooks": hooks}
        return concealed(to_plain(mapping | {"training": self.training}), self.document)

    def for_stages(self) -> Document:
        """Return the settings that each stage has. The process has its threads by then."""
        document = copy.deepcopy(self.document)
        training = {key: getattr(self.training, key) for key in ("monitor", "mode", "log_every_steps")}
        values = {"name": self.name, "tags": self.tags, "hooks": document.values.get("hooks")}
        return replace(document, values=values | {"training": training})


def check_script(document: Document, code: Snapshot, note: Note) -> ScriptConfig:
    """Check all but the flags, which only the script knows, and the hooks that plugins may define."""
    checker = Checker(document, note)
    for key in document.values:
        if key not in SCRIPT_KEYS and not key.startswith("x-"):
            advice = (
                f"For a flag of that name, write flags.{key}." if key in MODEL_SECTIONS else suggest(key, SCRIPT_KEYS)
            )
            raise SettingError((key,), f"a script's config has no setting {key!r}. {advice}")
    top = check_top(document, note)
    training = checker.value(dict[str, Any], document.values.get("training") or {}, ("training",))
    for key in training.keys() - read_signature(ScriptTraining).parameters.keys():
        raise bad_setting(("training", key), f"is the script's to say. If it has such a flag, write {key}=VALUE.")
    if len(code.entries) == 1:
        check_hooks(document, note)
    flags = checker.value(dict[str, Any], document.values.get("flags") or {}, ("flags",))
    return ScriptConfig(
        document,
        code,
        top.name or document.name,
        top.seed,
        top.tags,
        checker.settings(ScriptTraining, training, ("training",)),
        checker.value(list[str], document.values.get("args") or [], ("args",)),
        flatten(flags),
    )
