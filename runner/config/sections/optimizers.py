"""Checking the section `optimizer`, or those under `optimizers`."""

from dataclasses import replace

from runner.aliases import JsonObject
from runner.config.checking import Checker
from runner.config.document import Document
from runner.config.schema import (
    Choice,
    OptimizerChoice,
    RateSettings,
)
from runner.config.sections.components import check_parameters, mapping_at, name_in
from runner.errors import KeyPath, bad_setting, dotted
from runner.plugins.registry import SCHEDULES
from runner.plugins.signatures import Signature, read_signature


def optimizer_paths(document: Document) -> list[KeyPath]:
    """Return the place of the one optimizer, or of each named one."""
    names = list(mapping_at(document.values, ("optimizers",)))
    if names and document.has("optimizer"):
        fix = f"Give each setting under its optimizer, such as optimizers.{names[0]}.learning_rate"
        raise bad_setting(("optimizer",), f"`optimizers` replaces it. {fix}, or write `optimizer: null`.")
    for name in names:
        if name in ("name", "schedule", *read_signature(RateSettings).parameters) or "." in name:
            example = "`optimizers: {generator: {name: adam}, critic: {name: sgd}}`"
            raise bad_setting(("optimizers", name), f"can't be the name of an optimizer. Write, say, {example}.")
    return [("optimizers", name) for name in names] or [("optimizer",)]


def check_optimizer(checker: Checker, path: KeyPath) -> OptimizerChoice:
    """Check an optimizer's rate and schedule. Its other settings need Keras, and are checked when it is made."""
    document, schedule_path = checker.document, (*path, "schedule")
    given = _section_at(document, path, "adam")
    name_in(given, path)
    written = _section_at(document, schedule_path, "constant")
    component = SCHEDULES.get(name_in(written, schedule_path), (*schedule_path, "name"))
    schedule = Choice(component, check_parameters(checker, component, Signature(), written, schedule_path)[0])
    given.pop("schedule", None)
    signature = read_signature(RateSettings)
    rate_settings = {key: given.pop(key) for key in signature.parameters if key in given}
    choice = OptimizerChoice(path, given, RateSettings(**checker.section(signature, rate_settings, path)), schedule)
    return _without_rate(checker, choice) if choice.schedule_gives_rate and choice.rate.learning_rate else choice


def _section_at(document: Document, path: KeyPath, default_name: str) -> JsonObject:
    parent = document.get(path[:-1])
    return {"name": default_name} | mapping_at(parent if isinstance(parent, dict) else {}, path)


def _without_rate(checker: Checker, choice: OptimizerChoice) -> OptimizerChoice:
    """Drop a `learning_rate` that a later file or an override has replaced with a schedule, and refuse any other."""
    path, place = (*choice.path, "learning_rate"), checker.document.place
    cause = f"the schedule {choice.schedule.component.name} gives the rate itself"
    if place(path).rank >= place((*choice.path, "schedule", "name")).rank:
        raise bad_setting(path, f"{cause}, so this would be ignored. Remove it, or change the schedule's settings.")
    checker.note(f"Dropped {dotted(path)}: {cause}.")
    return replace(choice, rate=replace(choice.rate, learning_rate=None))
