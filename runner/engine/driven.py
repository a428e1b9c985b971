"""The trainer for steps that other code takes: a loop of the user's own, or Keras's `fit`."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Self

import keras
import numpy as np
import tensorflow as tf

from runner.config.schema import MAX_STEPS_PER_CALL
from runner.config.values import COMPILED
from runner.engine.execution import devices
from runner.engine.interface import Trainer
from runner.engine.model_info import ModelInfo, ModelSettingsInUse, OptimizerInUse, ReportedMetrics
from runner.engine.step_results import EvaluationListener, Means, Rates, StepResults
from runner.engine.variables import Variable, raw_variables
from runner.engine.weights import as_numbers, assign_all, fits, read_all
from runner.errors import RunnerError
from runner.internals.layers import model_variables
from runner.internals.optimizers import rate_variable, trained_weights
from runner.rundir.tensor_file import Arrays

_TRAINED = "trained"  # a group with, for each optimizer, the positions of its weights among all variables


class DrivenTrainer(Trainer):
    """Reports the step that it was last told of, and holds the variables. It is its own `EngineBuilder`.

    Args:
        layers: The models, of which the first is the one that hooks see and `load_model` gives.
        optimizers: The first one's rate is the run's.
        others: Further variables, and objects that have `variables`.
        metrics: The names that are known before the first step.
        inexact: Why a resume won't be bit-exact.
    """

    is_driven = True

    def __init__(
        self,
        layers: Sequence[keras.Layer],
        optimizers: Sequence[keras.Optimizer],
        others: Sequence[object],
        metrics: ReportedMetrics,
        inexact: Sequence[str] = (),
    ) -> None:
        self.model = layers[0] if layers else keras.Layer()
        self._layers, self._optimizers, self._others, self._metrics = layers, optimizers, others, metrics
        self._inexact = list(inexact)
        self._results: StepResults | None = None
        self.running_means: dict[str, float] | None = None  # if the driver keeps the epoch's means itself
        self.scores: dict[str, float] = {}  # of the validation that it has just made
        self.unassigned: Arrays | None = None  # a checkpoint's, while its variables have yet to be made
        self._describe()

    def reported_metrics(self) -> ReportedMetrics:
        """Return the names of what the steps measure."""
        return self._metrics

    def compile(self, fetches: Collection[str]) -> Self:
        """Return the trainer, which has nothing to compile."""
        return self

    @property
    def rate(self) -> float:
        """The first optimizer's rate for its next step, in its shortest spelling."""
        return float(str(np.float32(self._optimizers[0].learning_rate))) if self._optimizers else 0.0

    def scale_rates(self, factor: float) -> None:
        """Multiply each optimizer's rate, as a hook has asked."""
        for variable in filter(lambda each: each is not None, map(rate_variable, self._optimizers)):
            variable.assign(variable * factor)  # type: ignore[union-attr, operator]

    def report(self, values: Mapping[str, float], rows: int, rate: float, ends_epoch: bool) -> None:
        """Take in a step. One without a `loss` has the sum of its values with that word in their names."""
        losses = [value for name, value in values.items() if "loss" in name]
        values = {"loss": sum(losses) if losses else math.nan, **values}
        weights = {name: np.array([0.0 if name == "loss" and not losses else float(rows)]) for name in values}
        totals = {name: np.array([value * rows if weights[name][0] else 0.0]) for name, value in values.items()}
        is_finite = not losses or math.isfinite(values["loss"])
        self._results = StepResults(np.array([float(rows)]), totals, weights, {}, {}, is_finite, [rate], ends_epoch)
        if len(self.info.weight_names) != len(self._model_variables()):  # the step has built the model
            self._describe()

    def train(self, epoch: int, batch: int, rates: Rates) -> StepResults:
        results, self._results = self._results, None
        if results is None:
            raise RunnerError("A step that other code has taken can't be taken again.")
        return results

    def evaluate(self, split: str, listener: EvaluationListener | None = None) -> dict[str, float]:
        return self.scores

    def training_metrics(self, means: Means, *, stateful: bool = True) -> dict[str, float]:
        own = {name: mean.value for name, mean in means.items() if mean.value is not None}
        return own if self.running_means is None or not means else self.running_means

    def get_state(self) -> Arrays:
        if self.unassigned:
            return dict(self.unassigned)
        groups = self._groups()
        positions = {id(each): index for index, each in enumerate((*groups["model"], *groups["other"]))}
        trained = [raw_variables(trained_weights(each)) if each.built else [] for each in self._optimizers]
        listed = [np.array([positions.get(id(weight), -1) for weight in each], np.int64) for each in trained]
        return {name: read_all(each) for name, each in groups.items()} | {_TRAINED: listed}

    def set_state(self, arrays: Arrays) -> None:
        """Assign the values or, if some variables are yet to be made, keep them for `assign_late`."""
        known = [*self._model_variables(), *self._other_variables()]
        if len(known) == len(arrays.get("model", ())) + len(arrays.get("other", ())):
            for optimizer, positions in zip(self._optimizers, arrays.get(_TRAINED, ()), strict=False):
                if not optimizer.built and len(positions) and min(positions) >= 0:
                    optimizer.build([known[position] for position in positions])
        self.unassigned = {name: list(arrays.get(name, ())) for name in (*self._groups(), _TRAINED)}
        if all(fits(variables, self.unassigned[name]) for name, variables in self._groups().items()):
            self.assign_late()

    def assign_late(self) -> None:
        """Assign the values that `set_state` has kept, or refuse them if they don't fit even now."""
        arrays, self.unassigned = self.unassigned, None
        for name, variables in self._groups().items() if arrays else ():
            assign_all(variables, (arrays or {})[name], name)
        self._describe()

    def weights_are_finite(self, arrays: Arrays) -> bool:
        pairs = zip(self._model_variables(), arrays["model"], strict=False)
        return all(np.isfinite(as_numbers(array)).all() for variable, array in pairs if variable.trainable)

    def _model_variables(self) -> list[Variable]:
        return list(model_variables(self.model))

    def _other_variables(self) -> list[Variable]:
        metrics = [metric for layer in self._layers for metric in layer.metrics]
        further = [each for layer in self._layers[1:] for each in model_variables(layer)]
        held = [each for holder in (*self._others, *metrics) for each in getattr(holder, "variables", [holder])]
        first = self._model_variables()
        return _distinct([*first, *further, *held])[len(_distinct(first)) :]

    def _groups(self) -> dict[str, list[tf.Variable]]:
        optimizers = [each for optimizer in self._optimizers for each in optimizer.variables]
        groups = {"model": self._model_variables(), "optimizer": optimizers, "other": self._other_variables()}
        return {name: raw_variables(variables) for name, variables in groups.items()}

    def _describe(self) -> None:
        weights = {id(each): each for layer in self._layers for each in layer.weights}
        takes_rate = bool(self._optimizers) and all(rate_variable(each) is not None for each in self._optimizers)
        self.info = ModelInfo(
            parameters=sum(math.prod(each.shape) for each in weights.values()),
            weight_names=[each.path if id(each) in weights else None for each in self._model_variables()],
            average_positions=[],
            accelerators=devices.accelerators(),
            epoch_length=None,
            max_pending_steps=MAX_STEPS_PER_CALL,
            inexact=self._inexact,
            takes_rate=takes_rate,
            compile="graph",
            settings=ModelSettingsInUse([OptimizerInUse({"name": COMPILED}, self.rate)], COMPILED, [], "logits"),
            resolved={},
        )


def _distinct(variables: Iterable[Variable]) -> list[Variable]:
    return list({id(each): each for each in variables}.values())
