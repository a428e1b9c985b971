"""The extra `pretrained`."""

from importlib.util import find_spec

from runner.errors import UsageError

INSTALL = "pip install 'tf-runner[pretrained]'"


def has_extra() -> bool:
    """Return whether it is installed, without the seconds that importing it takes."""
    return all(map(find_spec, ("keras_hub", "huggingface_hub")))


def require_extra() -> None:
    """Raise an error with the install command unless it is installed."""
    if not has_extra():
        raise UsageError(f"The model `pretrained` needs keras-hub. Install it with: {INSTALL}")
