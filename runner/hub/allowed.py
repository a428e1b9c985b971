"""What a backbone's Keras config may name. It comes from a hub or from someone's run, so it must not run code.

Keras's safe mode isn't enough: a program can have it turned off, and it still imports modules and calls functions.
"""

import re
import sys
from collections.abc import Iterator

import keras

from runner.aliases import JsonObject

_VALUES = {f"__{name}__" for name in ("keras_tensor", "tensor", "numpy", "tuple", "slice", "ellipsis")}
_MODULES = re.compile(
    r"keras(\.(layers|initializers|regularizers|constraints|dtype_policies))?"
    r"|keras\.src\.(models\.functional|ops\.\w+)|keras_hub\.src\.(layers|models)\.[\w.]+"
)
# They call what they are given, or read the file that they are told to.
_REFUSED = re.compile(r"Lambda|TFSMLayer|TorchModuleWrapper|(Jax|Flax)Layer|\w+Lookup|TextVectorization")


def require_plain_layers(config: object) -> None:
    """Raise `ValueError` unless the config holds only layers and activations of Keras, keras-hub and this package."""
    for each in _objects(config):
        if not _is_allowed(each):
            name = each["config"] if each["class_name"] == "function" else each["class_name"]
            raise ValueError(f"it names {name!r:.80} of {each.get('module')!r:.80}, which could run code.")


def _objects(config: object) -> Iterator[JsonObject]:
    if isinstance(config, dict) and "class_name" in config:
        yield config
    for part in config.values() if isinstance(config, dict) else config if isinstance(config, list) else ():
        yield from _objects(part)


def _is_allowed(config: JsonObject) -> bool:
    name, module = str(config["class_name"]), str(config.get("module"))
    if name == "function":
        return module in ("builtins", "keras.activations") and _is_activation(str(config["config"]))
    if name in _VALUES:
        return True
    if _REFUSED.fullmatch(name) or "module" not in config:  # without one, Keras takes its way for old files
        return False
    if registered := keras.saving.get_registered_object(config.get("registered_name")):  # Keras looks there first
        return bool(registered.__module__.startswith(("keras_hub.", "runner.")))
    is_loaded = module in sys.modules
    return is_loaded and bool(_MODULES.fullmatch(module)) and isinstance(getattr(sys.modules[module], name, None), type)


def _is_activation(name: str) -> bool:
    return name not in ("get", "serialize", "deserialize") and name.isidentifier() and hasattr(keras.activations, name)
