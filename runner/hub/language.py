"""A language model's files in the layout of Transformers. None of its Python is ever read."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from runner.aliases import Array, JsonObject, Note
from runner.errors import bad_setting, first_lines
from runner.extras import require_extra
from runner.hub import PRESET, REVISION
from runner.hub.architecture import Architecture

Files = Mapping[str, bytes]  # all but the weights, by name

CONFIG, GENERATION_CONFIG = "config.json", "generation_config.json"
TOKENIZER, TOKENIZER_CONFIG, SPECIAL_TOKENS = "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json"
TEMPLATE, WEIGHTS = "chat_template.jinja", "model.safetensors"


def json_in(files: Files, name: str) -> JsonObject:
    """Return the content of a file, which is empty if there is none."""
    try:
        return dict(json.loads(files.get(name, b"{}")))
    except (ValueError, TypeError) as error:
        raise ValueError(f"its {name} is no JSON object ({error})") from error


def architecture_in(files: Files) -> Architecture:
    """Return the layout that the config describes."""
    return Architecture.of(json_in(files, CONFIG))


@contextmanager
def explaining_preset(preset: object) -> Iterator[None]:
    """Turn what is wrong with a model's files into an error about the setting that names it."""
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, SafetensorError) as error:
        cause = f"its files lack {error}" if isinstance(error, KeyError) else first_lines(error).rstrip(".")
        raise bad_setting(PRESET, f"{preset} can't be used: {cause}.") from error


class LanguagePreset:
    """A language model on Hugging Face or in a folder."""

    def __init__(self, preset: str | Path, revision: str | None, note: Note, progress: Note) -> None:
        require_extra("pretrained", "A language model")
        from runner.hub.downloads import Downloads

        if not (preset.is_dir() if isinstance(preset, Path) else preset.startswith("hf://")):
            raise bad_setting(
                PRESET, f"there is no folder {preset}. A model of Hugging Face is written hf://OWNER/NAME."
            )
        if revision and isinstance(preset, Path):
            raise bad_setting(REVISION, f"only a model on Hugging Face has one, and the preset is {preset}. Remove it.")
        self._preset, self.downloads = preset, Downloads(revision, note, progress)

    def files(self) -> dict[str, bytes]:
        """Return the config and the tokenizer's files. Another family is refused before more is fetched."""
        with explaining_preset(self._preset):
            files = {CONFIG: self._path(CONFIG).read_bytes()}
            architecture_in(files)
            files[TOKENIZER] = self._path(TOKENIZER).read_bytes()
            for name in (GENERATION_CONFIG, TOKENIZER_CONFIG, SPECIAL_TOKENS, TEMPLATE):
                with suppress(FileNotFoundError):
                    files[name] = self._path(name).read_bytes()
        return files

    def weights(self, architecture: Architecture) -> Iterator[tuple[str, Array]]:
        """Yield each weight with its name, in float32, so that only one is in memory at a time."""
        import ml_dtypes  # noqa: F401  (teaches NumPy bfloat16)

        with explaining_preset(self._preset):
            opened = [safe_open(path, "numpy", backend="pread") for path in self._shards()]
            places = {name: file for file in opened for name in file.keys()}  # noqa: SIM118
            for name, shape in architecture.shapes().items():
                # A model that was saved without its output layer has no prefix.
                stored = next((each for each in (name, name.partition(".")[2]) if each in places), name)
                array = places[stored].get_tensor(stored)
                if array.shape != shape or array.dtype.kind in "iu":
                    raise ValueError(f"its {name} is {array.dtype} {array.shape}, but its config needs floats {shape}")
                yield name, np.asarray(array, np.float32)

    def _shards(self) -> list[Path]:
        with suppress(FileNotFoundError):
            return [self._path(WEIGHTS)]
        try:
            index = json.loads(self._path(f"{WEIGHTS}.index.json").read_bytes())
        except FileNotFoundError:
            raise FileNotFoundError(f"it has no {WEIGHTS}. Transformers' save_pretrained writes one") from None
        return [self._path(Path(name).name) for name in sorted(set(index["weight_map"].values()))]

    def _path(self, name: str) -> Path:
        if not isinstance(self._preset, Path):
            return Path(self.downloads.fetch(self._preset.removeprefix("hf://"), name))
        if not (self._preset / name).is_file():
            raise FileNotFoundError(f"it has no {name}")
        return self._preset / name
