"""Refusing a hook's changes that the compiled step would ignore."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import keras

from runner.errors import IgnoredChangeError, RunnerError
from runner.internals.layers import normalizers, vocabulary_layers
from runner.internals.optimizers import rate_variable


class MutationCheck:
    """Compares what a trace has fixed before and after a user's code runs."""

    def __init__(self, model: keras.Model, optimizers: Sequence[keras.Optimizer]) -> None:
        self.model, self.optimizers = model, optimizers
        self._normalizers, self._lookups = normalizers(model), vocabulary_layers(model)

    @contextmanager
    def watching(self, who: str) -> Iterator[None]:
        """Raise an error that names `who` if the block sets a rate, changes `trainable` or adapts a layer."""
        rates, trained, constants = self._rates(), self.model.trainable_weights, self._constants()
        yield
        if self._rates() != rates:
            fix = "Use context.scale_learning_rate"
            raise RunnerError(f"{who} set the optimizer's rate, which each step overwrites. {fix}.")
        if not _same_objects(self.model.trainable_weights, trained):
            fix = "Use the hook `unfreeze`, which traces the step again"
            raise IgnoredChangeError(f"{who} froze or unfroze layers, which a compiled step can't follow. {fix}.")
        if not _same_objects(self._constants(), constants):
            fix = "Adapt it where it is made"
            raise IgnoredChangeError(f"{who} adapted a layer, which a compiled step can't follow. {fix}.")

    def _rates(self) -> list[float]:
        return [float(variable.numpy()) for variable in map(rate_variable, self.optimizers) if variable is not None]

    def _constants(self) -> list[object]:
        return [*(layer.lookup_table for layer in self._lookups), *(layer.mean for layer in self._normalizers)]


def _same_objects(now: list[object], before: list[object]) -> bool:
    return list(map(id, now)) == list(map(id, before))
