"""Finding a preset, and saying why it can't be loaded."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from safetensors import SafetensorError

from runner.aliases import Note
from runner.errors import bad_setting, closest, first_lines
from runner.hub import PRESET, REVISION
from runner.hub.allowed import require_plain_layers
from runner.hub.downloads import Downloads
from runner.internals.keras_hub import backbone_class, downloading_with, keras_hub, optional_json

_KERAS_CONFIGS = ("config.json", "preprocessor.json", "tokenizer.json", "image_converter.json")


@contextmanager
def opened(preset: str | Path, revision: str | None, note: Note, progress: Note) -> Iterator[tuple[str, Downloads]]:
    """Yield keras-hub's name for a preset, and its downloads. Inside the block, failures are explained."""
    name = _name_of(preset) if isinstance(preset, Path) else preset
    if revision and not name.startswith("hf://"):
        raise bad_setting(REVISION, f"only a model on Hugging Face has one, and the preset is {name}. Remove it.")
    downloads = Downloads(revision, note, progress)
    try:
        with downloading_with(downloads.fetch):
            for file in _KERAS_CONFIGS if "class_name" in optional_json(name, "config.json") else ():
                require_plain_layers(optional_json(name, file))
            yield name, downloads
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
