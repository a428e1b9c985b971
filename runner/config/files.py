"""Reading one config file."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import cast

from runner.aliases import JsonObject
from runner.config import yaml_io
from runner.config.document import Document, Place
from runner.config.environment import with_references
from runner.config.text import KNOWN_ENCODINGS, UTF_8, detect_encoding
from runner.errors import ConfigError, closest

MAX_BYTES = 1_000_000

# The configs that runs and sweeps write, each with the record that lies beside it and a field of that record.
_STORED_CONFIGS = {"config.yaml": ("run.json", "requested"), "best.yaml": ("sweep.json", "objective")}


def read_file(path: Path, error_prefix: str = "") -> Document:
    """Parse a YAML file, without the files that it extends. `error_prefix` says where it was asked for."""
    folder = path.absolute().parent
    values, places = yaml_io.parse(_read_text(path, error_prefix), lambda line: Place(f"{path}:{line}", folder))
    if values is not None and not isinstance(values, dict):
        raise ConfigError(f"{path}:1: a config is a mapping, with lines such as `data: digits` and `model: mlp`.")
    if (variables := stored_variables(path)) is not None:
        values = with_references(values, variables)
    return Document(cast(JsonObject, values or {}), places | {(): Place(str(path), folder)}, files=[path.absolute()])


def _read_text(path: Path, error_prefix: str) -> str:
    try:
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{error_prefix}can't read {path}: {error.strerror}. {_advice(path)}".strip()) from None
    if len(raw) > MAX_BYTES:
        raise ConfigError(f"{error_prefix}{path} is over the limit of {MAX_BYTES:,} bytes for a config.")
    try:
        text = raw.decode(detect_encoding(raw) or UTF_8)
    except UnicodeDecodeError as error:
        line = len(raw[: error.start + 1].splitlines())
        raise ConfigError(f"{path}:{line}: this is not text in {KNOWN_ENCODINGS}. Save the config as UTF-8.") from None
    return _without_code_fence(re.sub(r"\r\n?", "\n", text).lstrip("\ufeff"))


def _without_code_fence(text: str) -> str:
    """Blank the ``` lines around a config that was copied from Markdown, which keeps the numbers of the other lines."""
    text, opened = re.subn(r"\A(\s*)```[\w ]*(?=\n)", r"\1", text)
    return text.rstrip().removesuffix("\n```") + "\n" if opened else text


def stored_variables(path: Path) -> list[str] | None:
    """Return the variables that the file refers to if a run or a sweep wrote it. Any other `${` in it is text."""
    file = path.resolve()
    with suppress(OSError, ValueError, TypeError, KeyError):
        name, field = _STORED_CONFIGS[file.name]
        if field in (record := json.loads(file.with_name(name).read_bytes())):  # not just any file of that name
            return list(record.get("environment", ()))
    return None


def _advice(path: Path) -> str:
    if (path / "run.json").is_file():
        return f"To continue that run: runner resume {path}"
    if (path / "sweep.json").is_file():
        return f"To continue that sweep: runner resume {path}"
    match = closest(path.name, (other.name for other in path.parent.glob("*.y*ml")))
    if match and match != path.name:
        return f"Did you mean {path.with_name(match)}?"
    return "" if path.exists() else "`runner init` writes a config to start from."
