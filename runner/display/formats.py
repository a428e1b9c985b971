"""Formatting numbers, times and settings as text."""

import math
from collections.abc import Mapping, Sequence

from rich.filesize import decimal

from runner.aliases import JsonObject
from runner.config.values import COMPILED, flatten, optimizer_sections, show

POSITION_KEYS = ("epoch", "step", "learning_rate", "seconds")
_VAGUE_NAMES = ("code", "steps", "seconds", "patience", "factor", "path", "keep")


def number(value: float | None) -> str:
    """Format a metric's value with fewer decimals the larger it is, and None as `-`."""
    if value is None:
        return "-"
    if not math.isfinite(value):
        return str(value)
    size = abs(value)
    if size >= 1e7 or 0 < size < 1e-3:
        return f"{value:.2e}"
    if size >= 1e4:
        return f"{value:,.0f}"
    return f"{value:,.2f}" if size >= 100 else f"{value:.4f}"


def rate(value: float | None) -> str:
    """Format a learning rate to three significant digits."""
    return "-" if value is None else f"{value:.3g}"


def duration(seconds: float) -> str:
    """Format a time as `4.2 s`, `3 min 05 s` or `2 h 10 min`."""
    if seconds < 59.5:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest:02d} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60:02d} min"


def count(amount: int, noun: str) -> str:
    """Format an amount with its noun: `1 step`, `1,200 steps`."""
    return f"{amount:,} {noun}{'s' * (amount != 1)}"


def metrics_of(row: Mapping[str, object]) -> JsonObject:
    """Return a row of the history without its position, and without the entries of a metric that is an array."""
    return {name: value for name, value in row.items() if name not in POSITION_KEYS and not name.endswith("]")}


def listing(values: Mapping[str, float | None]) -> str:
    """Format metrics on one line: `loss 0.1200  accuracy 0.9700`."""
    return "  ".join(f"{name} {number(value)}" for name, value in values.items())


def change(made: Mapping[str, object]) -> str:
    """Format a change that was made on a resume: `training.epochs: 20 → 40`."""
    if made["old"] is None:
        return f"{made['key']}: {show(made['new'])}"
    return f"{made['key']}: {show(made['old'])} → {'removed' if made['new'] is None else show(made['new'])}"


def setting(value: object) -> str:
    """Format a setting's value for a table. A component reads as `cosine warmup_steps=100`."""
    if isinstance(value, dict) and value:
        rest = (f"{key}={setting(item)}" for key, item in flatten(value).items() if key != "name")
        return " ".join(filter(None, (str(value.get("name", "")), *rest)))
    if value is None:
        return "-"
    return f"{value:.4g}" if isinstance(value, float) else show(value)


def short_keys(keys: Sequence[str]) -> list[str]:
    """Shorten each dotted key to its last name, where that is enough to know it by."""
    named = [key.removesuffix(".name") for key in keys]
    ends = [key.rpartition(".")[2] for key in named]

    def is_enough(end: str) -> bool:
        return ends.count(end) == 1 and end not in _VAGUE_NAMES and not end.isdecimal()

    return [end if is_enough(end) else key.removeprefix("hooks.") for key, end in zip(named, ends, strict=True)]


def with_spread(mean: float | None, spread: float | None) -> str:
    """Format a mean with its standard deviation, if it has one: `0.9712 ±0.0031`."""
    return number(mean) + ("" if spread is None else f" ±{number(spread)}")


def device(gpus: Sequence[str], uses_all: bool) -> str:
    """Return what a run computes on, given the names of the GPUs that it sees."""
    if len(gpus) > 1 and uses_all:
        return f"{len(gpus)} GPUs: {', '.join(dict.fromkeys(gpus))}"
    return f"GPU: {gpus[0]}" + (f", the first of {len(gpus)}" if len(gpus) > 1 else "") if gpus else "CPU"


def usage(values: Mapping[str, float]) -> str:
    """Format a sample of the machine: `1.8 cores · 1.2 GB · GPU 93%, 7.5 GB · 4% waiting for data`."""
    parts = [f"{values['cpu_cores']:.1f} cores", decimal(int(values["memory_bytes"]))]
    for name in (name.removesuffix("_busy") for name in values if name.endswith("_busy")):
        parts.append(f"GPU {values[f'{name}_busy']:.0%}, {decimal(int(values[f'{name}_memory_bytes']))}")
    waiting = values.get("waiting_for_data")
    return " · ".join(parts if waiting is None else [*parts, f"{waiting:.0%} waiting for data"])


def total_usage(machine: JsonObject) -> str:
    """Format what a whole run has used."""
    parts = [f"CPU {duration(machine['cpu_seconds'])}, at most {decimal(int(machine['peak_memory_bytes']))}"]
    for gpu in machine["gpus"]:
        parts.append(f"{gpu['name']} {duration(gpu['gpu_seconds'])}, at most {decimal(int(gpu['peak_memory_bytes']))}")
    return "; ".join([*parts, f"{machine['waiting_for_data']:.0%} waiting for data"])


def is_from_fit(config: JsonObject) -> bool:
    """Whether a stored config is that of a script's stage."""
    return bool("kind" in config["model"] and config["data"]["name"] == "script")


def model_name(config: JsonObject) -> str:
    """Return the name of a config's model or, for `runner.fit`, of its class."""
    return str(config["model"]["kind" if is_from_fit(config) else "name"])


def data_name(config: JsonObject) -> str:
    """Return the name of a config's data source."""
    return "the script's own data" if is_from_fit(config) else str(config["data"]["name"])


def optimizer_name(config: JsonObject, section: JsonObject) -> str:
    """Return the name of the optimizer in one of a config's sections."""
    if section["name"] != COMPILED:
        return str(section["name"])
    return str(config["model"]["optimizer"]) if is_from_fit(config) else "the model's own optimizer"


def optimizers(config: JsonObject) -> str:
    """Return a config's optimizers with their rates, such as "adam at 0.001"."""
    described = []
    for key, section in optimizer_sections(config).items():
        own_rate, compiled = section["learning_rate"], is_from_fit(config) and config["model"].get("schedule")
        how = f"with {compiled or section['schedule']['name']}" if compiled or own_rate is None else f"at {own_rate:g}"
        text = f"{optimizer_name(config, section)} {how}"
        described.append(f"{text} for {key.partition('.')[2]}" if "." in key else text)
    return ", ".join(described)


def rate_overrides(section: str, replaces_schedule: bool, value: str) -> list[str]:
    """Return the overrides that give an optimizer a rate, in place of a schedule that gives the rate itself."""
    return [f"{section}.schedule=constant"] * replaces_schedule + [f"{section}.learning_rate={value}"]
