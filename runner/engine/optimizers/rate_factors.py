"""Finding weights by patterns of their paths, such as `backbone/*`, and giving them a rate of their own."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase

import keras

from runner.config.schema import OptimizerChoice
from runner.errors import bad_setting, closest
from runner.internals.layers import own_weights, sublayers
from runner.internals.optimizers import scaling_updates, trained_weights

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


class RateFactors:
    """Applies the factors of one optimizer. Where several patterns match a weight, the longest counts."""

    def __init__(self, model: keras.Model, choice: OptimizerChoice, optimizer: keras.Optimizer) -> None:
        self._model, self._optimizer, self._path = model, optimizer, (*choice.path, "rate_factors")
        self._factors: Mapping[str, float] = choice.rate.rate_factors or {}

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Scale the rate of each update, and of the weight decay, in the steps that run or are traced in the block."""
        if not self._factors:
            yield
            return
        with scaling_updates(self._optimizer, self._weights_with_factors):
            yield

    def require_each_used(self) -> None:
        """Refuse a pattern that sets the factor of none of the weights that the optimizer was built with."""
        paths = WeightPaths(self._model)
        known = {id(weight) for weight in trained_weights(self._optimizer)}
        trained = [weight for weight in self._model.weights if id(weight) in known or id(weight.value) in known]
        used = {pattern for _, pattern in self._deciding_patterns(trained)}
        for pattern in (pattern for pattern in self._factors if pattern not in used):
            if any(paths.matches(pattern, weight) for weight in trained):
                cause = "a longer pattern already sets the factor of each weight that it matches."
            elif any(paths.matches(pattern, weight) for weight in self._model.weights):
                cause = "this optimizer trains none of the weights that it matches. If they are frozen, add `unfreeze`."
            else:
                cause = f"no weight has such a path. {paths.advice(pattern, trained)}"
            raise bad_setting((*self._path, pattern), cause)

    def _weights_with_factors(self) -> list[tuple[keras.Variable, float]]:
        return [(weight, self._factors[pattern]) for weight, pattern in self._deciding_patterns(self._model.weights)]

    def _deciding_patterns(self, weights: Sequence[keras.Variable]) -> Iterator[tuple[keras.Variable, str]]:
        paths = WeightPaths(self._model)
        for weight in weights:
            if matching := [pattern for pattern in self._factors if paths.matches(pattern, weight)]:
                yield weight, max(reversed(matching), key=len)
