"""A frozen backbone's features of image files. Each file passes through it once, for all runs and folds."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from runner import runtime
from runner.aliases import Array, Note, Tensor
from runner.data.generators import restoring
from runner.data.sources.images.files import Decoding, ImageFiles
from runner.data.spec import no_progress
from runner.errors import DataError, RunnerError, SettingError, bad_setting
from runner.extras import require_extra
from runner.hub import WHITE
from runner.rundir.atomic import replacing
from runner.rundir.tensor_file import digest_of

if TYPE_CHECKING:
    import keras

SHAPE = (224, 224, 3)
# Always so many, so that an image's last bits don't depend on the others. For a single one, oneDNN falls back to a
# convolution that is hundreds of times slower.
_BATCH_ROWS = 4


@dataclass(frozen=True)
class Backbone:
    """Names a preset's weights, which a run with a column of images doesn't keep itself."""

    preset: str = ""
    commit: str | None = None
    digest: str = ""  # of the weights
    width: int = 0  # of the features

    @classmethod
    def find(cls, preset: str | Path, note: Note, progress: Note) -> Backbone:
        """Load a preset, and return its name."""
        return _load(str(preset), None, note, progress).backbone

    @property
    def model(self) -> keras.Model:
        """From pixels of 0 to 255, as [rows, *SHAPE], to their features."""
        return self._loaded().model

    def features(self, files: Sequence[Path], progress: Note = no_progress) -> dict[Path, Array]:
        """Return each image's features, or NaN for one that is all black, as a missing one is in an export."""
        places = {file: self._place_of(file) for file in files}
        found = {file: features for file, place in places.items() if (features := _cached(place)) is not None}
        new = [file for file in places if file not in found]
        for start in range(0, len(new), _BATCH_ROWS):
            progress(f"Computing the images' features: {start:,} of {len(new):,}")
            batch = new[start : start + _BATCH_ROWS]
            pixels = np.resize(pixels_of(batch), (_BATCH_ROWS, *SHAPE))
            features = np.asarray(self._loaded().forward(pixels.astype(np.float32)))
            found |= zip(batch, np.where(pixels.max((1, 2, 3))[:, None] > 0, features, np.nan), strict=False)
            for file in batch:
                _keep(places[file], found[file])
        return found

    def _place_of(self, file: Path) -> Path:
        name = hashlib.sha256(f"{self.digest} {_uses_onednn()} {content_digest(file)}".encode()).hexdigest()
        return cache_folder() / name[:2] / f"{name[2:32]}.npy"

    def _loaded(self) -> _Loaded:
        loaded = _load(self.preset, self.commit, no_progress, no_progress)
        if loaded.backbone.digest != self.digest:
            raise RunnerError(f"{self.preset} no longer has the weights with which the run has read its images.")
        return loaded


def pixels_of(files: Sequence[Path]) -> Array:
    """Return images as the backbone gets them."""
    return np.asarray(ImageFiles(files, SHAPE, Decoding()))


def content_digest(file: Path) -> str:
    """Return a hash of a file, which is read again only if it has changed."""
    try:
        status = file.stat()
        return _digest(file, (status.st_ino, status.st_size, status.st_ctime_ns))
    except OSError as error:
        raise DataError(f"Can't read the image {file}: {error.strerror}.") from error


@lru_cache(maxsize=2**18)
def _digest(file: Path, stamp: object) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()


def cache_folder() -> Path:
    """Return the folder of the features, which only this user can read."""
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "runner", "images")  # noqa: PTH111


_unwritten: dict[Path, Array] = {}  # holds for this process where the cache is read-only


def _cached(place: Path) -> Array | None:
    with suppress(OSError, ValueError, EOFError):
        return np.asarray(np.load(place))
    return _unwritten.get(place)


def _keep(place: Path, features: Array) -> None:
    try:
        with suppress(OSError):
            cache_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(place) as partial:
            np.save(partial, features)
    except RunnerError:
        _unwritten[place] = features


@cache
def _uses_onednn() -> bool:
    """Load TensorFlow, unless a run has done so with its own settings."""
    runtime.choose_onednn("auto")
    runtime.import_tensorflow()
    runtime.set_threads("auto")
    return runtime.onednn_in_force()


@dataclass(frozen=True)
class _Loaded:
    backbone: Backbone
    model: keras.Model
    forward: Callable[[Array], Tensor]


_last: list[_Loaded] = []  # so that the folds of one export share their layers


def _load(preset: str, commit: str | None, note: Note, progress: Note) -> _Loaded:
    if _last and _last[0].backbone.preset == preset and commit in (None, _last[0].backbone.commit):
        return _last[0]
    require_extra("pretrained", "A column of images")
    _uses_onednn()
    import tensorflow as tf

    from runner.hub import images
    from runner.hub.presets import opened
    from runner.internals.session import separate_session, standard_settings

    place = preset if "://" in preset else Path(preset)
    try:
        with restoring(), separate_session(0), standard_settings(), opened(place, commit, note, progress) as found:
            model = images.load(found[0], SHAPE, WHITE, None, note)
    except SettingError as error:
        raise bad_setting(("data", "image_preset"), str(error).partition(": ")[2]) from error
    model.trainable = False
    backbone = Backbone(preset, found[1].commit, digest_of(model.get_weights()), model.output.shape[-1])
    _last[:] = [_Loaded(backbone, model, tf.function(model, autograph=False))]
    return _last[0]
