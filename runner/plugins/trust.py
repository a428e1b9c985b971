"""Which stored code may run: that which this user has trained with, or has agreed to.

Whatever takes code out of a folder calls `require` first. Code is known by its hash, so a copy of a folder needs no
new consent, and an edit does.
"""

import hashlib
import json
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from runner import user_state
from runner.errors import UsageError
from runner.plugins.names import name_key

Code = Mapping[str, str]  # by its hash, what to call each piece

# Layers that hold bytecode, call any function, or load a program or a pickle.
_RUNNING_CLASSES = ("lambda", "tfsmlayer", "torchmodulewrapper", "jaxlayer", "flaxlayer")
_PLAIN_FUNCTIONS = ("builtins", "keras.activations", "keras.losses", "keras.metrics", "keras.ops")

_is_worker = False


class UntrustedCodeError(UsageError):
    """A folder holds code that this user has not agreed to run."""


def piece(label: object, content: bytes) -> Code:
    """Return one piece of code."""
    return {hashlib.sha256(content).hexdigest(): str(label)}


def unknown(code: Code) -> list[str]:
    """Return the names of the pieces that aren't trusted."""
    return [*dict.fromkeys(name for key, name in code.items() if not user_state.read("trusted", key))]


def remember(code: Code) -> None:
    """Trust these pieces from now on."""
    for key, name in code.items():
        if not user_state.read("trusted", key):
            user_state.write("trusted", key, name)


def require(code: Code) -> None:
    """Raise `UntrustedCodeError` unless each piece is trusted."""
    if not _is_worker and (names := unknown(code)):
        fix = "If you trust its author, add --trust, or in Python call runner.load_run(path, trust=True)."
        raise UntrustedCodeError("\n  ".join(["This would run code that you haven't run before:", *names]) + f"\n{fix}")


def leave_to_submitter() -> None:
    """Stop checking in this process. Whoever gives it a folder has checked that, and may have another home folder."""
    global _is_worker
    _is_worker = True


def in_settings(label: object, settings: object) -> Code:
    """Return the code in a config, ours or Keras's. Most have none."""
    found = [json.dumps(each, sort_keys=True).encode() for each in _objects(settings) if _runs_code(each)]
    return {key: name for each in found for key, name in piece(label, each).items()}


def in_keras_file(file: Path) -> Code:
    """Return the code in a .keras file, such as that of a Lambda layer."""
    try:
        with zipfile.ZipFile(file) as archive:
            return in_settings(file, json.loads(archive.read("config.json")))
    except (OSError, ValueError, KeyError, zipfile.BadZipFile):  # Keras may still make something of it
        return piece(file, file.read_bytes()) if file.is_file() else {}


def _objects(value: object) -> Iterator[dict[str, object]]:
    if isinstance(value, dict):
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _objects(item)


def _runs_code(entry: dict[str, object]) -> bool:
    """Whether an object as Keras stores it, or a layer as a config names it, can do more than compute."""
    if entry.get("class_name") == "function":
        module = str(entry.get("module"))
        return module.startswith("keras") and not module.startswith(_PLAIN_FUNCTIONS)
    is_stored = "class_name" in entry and name_key(str(entry["class_name"])) in _RUNNING_CLASSES
    return is_stored or name_key(str(entry.get("name"))) in _RUNNING_CLASSES[1:]
