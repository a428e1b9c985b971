"""`rate_factors`: a lower or higher rate for some of the weights."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import keras

from runner.compat.optimizers import scaling_updates, trained_weights
from runner.config.schema import OptimizerChoice
from runner.engine.optimizers.patterns import WeightPaths
from runner.errors import bad_setting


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
