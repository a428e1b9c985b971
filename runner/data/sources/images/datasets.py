"""Fashion-MNIST, MNIST and CIFAR-10, from local files or through Keras's download."""

import contextlib
import gzip
import io
import os
import pickle
import sys
import tarfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Annotated

import filelock
import numpy as np

from runner.aliases import Array
from runner.config.schema import Named, Positive, one_or_many
from runner.data.sources.arrays import read_arrays
from runner.data.sources.images.preprocessor import ImagePreprocessor
from runner.data.spec import Data
from runner.errors import DataError, bad_setting, first_lines
from runner.plugins.registry import register_data
from runner.runtime import import_tensorflow

Augment = Annotated[Sequence[Named], one_or_many]
Loaded = tuple[list[Array], list[Path]]  # x_train, y_train, x_test, y_test, and the files read

_FASHION = ("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot")
_CIFAR = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
_IDX_FILES = ("train-images-idx3-ubyte", "train-labels-idx1-ubyte", "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte")
_CIFAR_FILES = (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch")
_PATH = ("data", "path")


@register_data("fashion_mnist")
def fashion_mnist(path: Path | None = None, pixel_max: Positive = 1.0, augment: Augment = ()) -> Data:
    """70,000 pictures of clothes, 28×28 and grey. `path`: a folder with the four IDX files."""
    return _images(_load("fashion_mnist", path, _read_idx_folder), _FASHION, pixel_max, augment)


@register_data("mnist")
def mnist(path: Path | None = None, pixel_max: Positive = 1.0, augment: Augment = ()) -> Data:
    """70,000 handwritten digits, 28×28 and grey. `path`: a folder with the four IDX files, or mnist.npz."""
    return _images(_load("mnist", path, _read_idx_folder), range(10), pixel_max, augment)


@register_data("cifar10")
def cifar10(path: Path | None = None, pixel_max: Positive = 1.0, augment: Augment = ()) -> Data:
    """60,000 colour pictures, 32×32. `path`: the Python or the binary version, as an archive or unpacked."""
    return _images(_load("cifar10", path, _read_cifar), _CIFAR, pixel_max, augment)


def _images(loaded: Loaded, classes: Sequence[object], pixel_max: float, augment: Augment) -> Data:
    (x_train, y_train, x_test, y_test), files = loaded
    if x_train.ndim == 3:
        x_train, x_test = x_train[..., None], x_test[..., None]
    return Data(
        train=(x_train, y_train),
        test=(x_test, y_test),
        task="classification",
        classes=classes,
        files=files,
        scale=pixel_max / 255,
        augment=augment,
        preprocessor=ImagePreprocessor(),
    )


def _load(name: str, path: Path | None, read: Callable[[Path], Loaded]) -> Loaded:
    if path is None:
        return _download(name), []
    if not path.exists():
        advice = " On Debian and Ubuntu: apt-get install dataset-fashion-mnist." if name == "fashion_mnist" else ""
        raise bad_setting(_PATH, f"there is no {path}.{advice} To download the data instead: data.path=null")
    try:
        if path.suffix != ".npz":
            return read(path)
        found, files = read_arrays(path)
        return [found[key] for key in ("x_train", "y_train", "x_test", "y_test")], files
    except (OSError, EOFError, ValueError, KeyError, tarfile.TarError, pickle.UnpicklingError) as error:
        raise DataError(f"Can't read {name} from {path}: {error}.") from error


def _download(name: str) -> list[Array]:
    import_tensorflow()
    import keras

    from runner.internals.session import standard_settings

    try:
        # Keras draws its progress on standard output, and lays the pictures out as keras.json says.
        with _download_lock(name), standard_settings(), contextlib.redirect_stdout(sys.stderr):
            train, test = getattr(keras.datasets, name).load_data()
    except Exception as error:  # Keras raises a bare Exception
        raise DataError(f"Can't download {name}: {first_lines(error)}. Set data.path to a local copy.") from error
    return [*train, *test]


@contextlib.contextmanager
def _download_lock(name: str) -> Iterator[None]:
    """Wait for any other run that is downloading this data set. Keras would take its half-written files as done."""
    cache = Path(os.environ.get("KERAS_HOME") or "~/.keras").expanduser()
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):  # a cache that can't be written to can't be torn either
            held.enter_context(filelock.FileLock(cache / "datasets" / f".{name}.lock"))
        yield


def _read_idx_folder(folder: Path) -> Loaded:
    files = []
    for name in _IDX_FILES:
        spellings = (folder / spelling for spelling in (f"{name}.gz", name, name.replace("-idx", ".idx")))
        file = next((each for each in spellings if each.is_file()), None)
        if file is None:
            raise bad_setting(_PATH, f"{folder} has no {name}, with or without .gz.")
        files.append(file)
    return [_read_idx(file) for file in files], files


def _read_idx(file: Path) -> Array:
    raw = file.read_bytes()
    try:
        raw = gzip.decompress(raw) if raw.startswith(b"\x1f\x8b") else raw
        if raw[:3] != b"\0\0\x08":
            raise ValueError("it doesn't begin like one")
        shape = np.frombuffer(raw, ">u4", count=raw[3], offset=4)
        return np.frombuffer(raw, np.uint8, offset=4 + shape.nbytes).reshape(shape)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise DataError(f"{file} is not a complete IDX file: {error}.") from error


def _read_cifar(path: Path) -> Loaded:
    if path.is_dir():
        files = sorted(file for file in path.rglob("*_batch*") if file.stem in _CIFAR_FILES)
        contents = {file.name: file.read_bytes() for file in files}
    else:
        files, contents = [path], {}
        with tarfile.open(path) as archive:
            for member in archive:
                if Path(member.name).stem in _CIFAR_FILES and (file := archive.extractfile(member)):
                    contents[Path(member.name).name] = file.read()
    *train, test = (_cifar_batch(name, contents) for name in _CIFAR_FILES)
    return [*(np.concatenate(arrays) for arrays in zip(*train, strict=True)), *test], files


def _cifar_batch(name: str, contents: dict[str, bytes]) -> tuple[Array, Array]:
    if f"{name}.bin" in contents:
        records = np.frombuffer(contents[f"{name}.bin"], np.uint8).reshape(-1, 1 + 3 * 32 * 32)
        pixels, labels = records[:, 1:], records[:, 0]
    elif name in contents:
        batch = _ArrayUnpickler(io.BytesIO(contents[name]), encoding="bytes").load()
        pixels, labels = batch[b"data"], np.array(batch[b"labels"], np.uint8)
    else:
        raise ValueError(f"it has no {name}")
    return np.ascontiguousarray(pixels.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)), labels


class _ArrayUnpickler(pickle.Unpickler):
    """Builds arrays from a pickle and nothing else, so that CIFAR's Python version can't run code."""

    def find_class(self, module: str, name: str) -> object:
        allowed = {"_reconstruct": np.empty(0).__reduce__()[0], "ndarray": np.ndarray, "dtype": np.dtype}
        if module.partition(".")[0] != "numpy" or name not in allowed:
            raise pickle.UnpicklingError(f"it refers to {module}.{name}, which CIFAR's files don't")
        return allowed[name]
