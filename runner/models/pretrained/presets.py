"""Finding a preset, and saying why it can't be loaded."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from safetensors import SafetensorError

from runner.compat.keras_hub import backbone_class, downloading_with, keras_hub
from runner.errors import bad_setting, closest, first_lines
from runner.models.context import BuildContext
from runner.models.pretrained.downloads import PRESET, download


@contextmanager
def opened(preset: str | Path, context: BuildContext) -> Iterator[str]:
    """Yield keras-hub's name for a preset. Inside the block, downloads show progress and failures are explained."""
    name = _name_of(preset) if isinstance(preset, Path) else preset
    try:
        with downloading_with(partial(download, context=context)):
            yield name
    except (OSError, ValueError, KeyError, TypeError, ImportError, SafetensorError) as error:
        cause = f"its files lack {error}" if isinstance(error, KeyError) else first_lines(error)
        raise bad_setting(PRESET, f"keras-hub can't load {name}: {cause}") from error


def require_kind(preset: str, is_text: bool) -> None:
    """Refuse a backbone for the other kind of data, before its weights are downloaded."""
    if ("vocabulary_size" in inspect.signature(backbone_class(preset)).parameters) != is_text:
        given = "text" if is_text else "images"
        raise bad_setting(PRESET, f"the data is {given}, and {preset} is no model for {given}.")


def _name_of(path: Path) -> str:
    """Return a folder's name. What the config took for a path may also be one of keras-hub's own names."""
    known = keras_hub.models.Backbone.presets
    if (path / "config.json").is_file():
        return str(path)
    if path.exists():
        raise bad_setting(PRESET, f"{path} is no preset. Give the folder that holds its config.json.")
    if path.name in known:
        return path.name
    near = closest(path.name, known) if "_" in path.name and "." not in path.name else None
    advice = f"Did you mean {near!r}?" if near else "A model of Hugging Face is written hf://OWNER/NAME."
    raise bad_setting(PRESET, f"there is no folder {path}. {advice}")
