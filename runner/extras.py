"""The optional libraries, by the name of the extra that installs them."""

from importlib.util import find_spec

from runner.errors import UsageError

_MODULES = {
    "pretrained": ("keras_hub", "huggingface_hub"),
    "onnx": ("tf2onnx", "onnxruntime"),
    "mlflow": ("mlflow",),
    "ray": ("ray",),
}


def install_command(extra: str) -> str:
    """Return the command that installs an extra."""
    return f"pip install 'tf-runner[{extra}]'"


def has_extra(extra: str) -> bool:
    """Return whether it is installed, without the seconds that importing it takes."""
    return all(map(find_spec, _MODULES[extra]))


def require_extra(extra: str, feature: str) -> None:
    """Raise an error with the install command unless it is installed. `feature` is what needs it."""
    if not has_extra(extra):
        raise UsageError(f"{feature} needs the extra `{extra}`. Install it with: {install_command(extra)}")
