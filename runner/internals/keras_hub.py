"""keras-hub, and the private parts of it that read a preset. `runtime` has made it importable on this Keras."""

import importlib
import json
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path

import huggingface_hub

from runner.aliases import JsonObject
from runner.internals.patching import patched

keras_hub = importlib.import_module("keras_hub")
_presets = importlib.import_module("keras_hub.src.utils.preset_utils")


def backbone_class(preset: str) -> type:
    """Return the class of a preset's backbone, without fetching its weights."""
    found: type = _presets.get_preset_loader(preset).check_backbone_class()
    return found


def optional_json(preset: str, name: str) -> JsonObject:
    """Return the content of a preset's file, which is empty if there is no such file."""
    if not _presets.check_file_exists(preset, name):
        return {}
    content: JsonObject = json.loads(Path(_presets.get_file(preset, name)).read_bytes())
    return content


def downloading_with(download: Callable[..., str]) -> AbstractContextManager[None]:
    """Have keras-hub call `download(repo_id=..., filename=...)` for each file of Hugging Face inside the block.

    Left alone, it takes every failure for a missing file, and has no way to report progress.
    """
    return patched(huggingface_hub, "hf_hub_download", download)
