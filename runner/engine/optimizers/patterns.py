"""Finding a model's weights by patterns of their paths, such as `backbone/*`."""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

import keras

from runner.compat.layers import own_weights, sublayers
from runner.errors import closest

_LISTED = 8


class WeightPaths:
    """Knows each weight by Keras's `path`, and by the names of the layers around it.

    The two differ for a nested model that was built on its own, whose name Keras leaves out of the path.
    """

    def __init__(self, model: keras.Model) -> None:
        self._paths = {id(weight): [weight.path] for weight in model.weights}
        for path, layer in layer_paths(model):
            for weight in own_weights(layer):
                self._paths[id(weight)].append(f"{path}/{weight.name}")

    def matches(self, pattern: str, weight: keras.Variable) -> bool:
        """Whether the pattern matches some successive parts of the weight's path. `*` also matches a slash."""
        return any(fnmatchcase(f"/{path}/", f"*/{pattern.strip('/')}/*") for path in self._paths[id(weight)])

    def advice(self, pattern: str, weights: Iterable[keras.Variable]) -> str:
        """Return a sentence on the paths that a pattern could match."""
        paths = list(dict.fromkeys(self._paths[id(weight)][-1] for weight in weights))
        parts = dict.fromkeys(part for path in paths for part in path.split("/"))
        if near := closest(pattern.strip("*/"), parts):
            return f"Did you mean {pattern.replace(pattern.strip('*/'), near)!r}?"
        return f"The paths are {', '.join(paths[:_LISTED])}{', ...' if len(paths) > _LISTED else '.'}"


def layer_paths(layer: keras.Layer, prefix: str = "") -> Iterator[tuple[str, keras.Layer]]:
    """Yield the layers inside one at every depth, each with its name behind those of the layers around it."""
    for inner in sublayers(layer):
        yield prefix + inner.name, inner
        yield from layer_paths(inner, f"{prefix}{inner.name}/")
