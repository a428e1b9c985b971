"""The optional libraries, by the name of the extra that installs them."""

import shlex
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from runner.errors import UsageError

_MODULES = {
    "pretrained": ("keras_hub", "huggingface_hub"),
    "onnx": ("tf2onnx", "onnxruntime"),
    "mlflow": ("mlflow",),
    "ray": ("ray",),
    "s3": ("s3fs",),
    "gcs": ("gcsfs",),
    "notify": ("apprise",),
}


def install_command(extra: str) -> str:
    """Return a command that installs an extra from any folder. No index has this package, so it can't be named."""
    clone = Path(__file__).resolve().parents[1]
    if (clone / "pyproject.toml").is_file():
        return shlex.join(["pip", "install", "-e", f"{clone}[{extra}]"])
    listed = (each.partition(";") for each in metadata.requires("tf-runner") or ())
    return shlex.join(["pip", "install", *(name.strip() for name, _, marker in listed if extra in marker)])


def has_extra(extra: str) -> bool:
    """Return whether it is installed, without the seconds that importing it takes."""
    return all(map(find_spec, _MODULES[extra]))


def require_extra(extra: str, feature: str) -> None:
    """Raise an error with the install command unless it is installed. `feature` is what needs it."""
    if not has_extra(extra):
        raise UsageError(f"{feature} needs the extra `{extra}`. Install it with: {install_command(extra)}")
