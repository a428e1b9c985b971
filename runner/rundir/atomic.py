"""Writes that leave either the old file or the new one, whenever the process or the machine dies."""

import json
import math
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from runner.errors import RunnerError

PARTIAL = ".partial"


@contextmanager
def explaining_write_errors(path: Path) -> Iterator[None]:
    """Turn an `OSError` in the block into a `RunnerError` that names `path` and the cause."""
    try:
        yield
    except OSError as error:
        raise RunnerError(f"Can't write {path}: {error.strerror or error}.") from error


def partial_name(path: Path) -> Path:
    """Return the hidden name under which `path` is written until it is complete."""
    return path.with_name(f".{path.name}{PARTIAL}")


def write_durably(path: Path, content: bytes) -> None:
    """Write `content` to `path`, and wait until it is on the disk."""
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def sync(path: Path) -> None:
    """Wait until a file's content, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_atomically(path: Path, content: bytes, *, durable: bool = True) -> None:
    """Replace the file at `path` with `content` in one step.

    `durable=False` skips waiting for the disk, for a file that can be rebuilt.
    """
    with replacing(path) as partial:
        if durable:
            write_durably(partial, content)
        else:
            partial.write_bytes(content)
    if durable:
        with explaining_write_errors(path):
            sync(path.parent)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or a folder, and rename it to `path` if the block succeeds."""
    partial = partial_name(path.absolute())
    with explaining_write_errors(path):
        try:
            yield partial
            partial.replace(path)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
            partial.unlink(missing_ok=True)


def strict_json(value: object, indent: int | None = None) -> str:
    """Return `value` as JSON that every parser reads, with null in place of NaN and the infinities."""
    return json.dumps(finite_or_none(value), indent=indent, allow_nan=False)


def finite_or_none(value: Any) -> Any:
    """Return a copy of nested lists and dicts with None in place of each float that isn't finite."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, dict):
        return {key: finite_or_none(item) for key, item in value.items()}
    return [finite_or_none(item) for item in value] if isinstance(value, list | tuple) else value
