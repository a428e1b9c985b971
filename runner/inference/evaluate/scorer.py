"""A run's own loss and metrics, computed from predictions and not from its model."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import keras
import numpy as np
import tensorflow as tf

from runner.aliases import Array, Tensor
from runner.config.schema import Config, Mode
from runner.data.prepare import precision_of
from runner.data.splits import Indices, for_tensorflow
from runner.engine.objective.accumulators import exact_auc
from runner.engine.objective.heads import Head
from runner.engine.objective.objective import Objective, StepLog
from runner.inference.evaluate.outcomes import Outcome, Outcomes

_CHUNK_VALUES = 2**21
_LARGEST_STATE = 2**18  # of a metric whose state is kept for each block
_SMALLEST = float(np.finfo(np.float32).tiny)
_NEXT_BELOW_ONE = float(np.finfo(np.float32).epsneg)

Inputs = dict[str, dict[str, Array]]  # by target: labels, output and, if there are any, weights
Tensors = Mapping[str, Mapping[str, Tensor]]  # the same


@dataclass(frozen=True)
class Sums:
    """All that the metrics have added up over some rows. The first axis of each array counts such sets of rows."""

    terms: dict[str, Array]  # [sets, 2]: the total and the weight of each mean
    states: dict[str, list[Array]]  # [sets, ...]: the variables of each other metric

    def combined(self, counts: Array) -> "Sums":
        """Return the sums of new sets, each of which holds the present ones as often as its row of `counts` says."""
        sums = tf.nest.map_structure(lambda each: np.tensordot(counts, each, 1), (self.terms, self.states))
        return Sums(*sums)


class Scorer:
    """Scores any predictions by the code that scores a validation. Use it inside the run's `own_session`."""

    def __init__(self, config: Config, heads: list[Head]) -> None:
        self._heads = heads
        self._objective = Objective(self._heads)
        self._floats = precision_of(config.training.dtype_policy)
        is_eager = config.training.compile == "eager"
        compiled = (lambda step: step) if is_eager else tf.function(autograph=False, reduce_retracing=True)
        self._sum_blocks, self._read_states = compiled(self._block_sums), compiled(self._results)
        self._stateful = {name: each.metric for head in self._heads for name, each in head.stateful.items()}

    @property
    def is_empty(self) -> bool:
        """Whether there is neither a loss nor a metric to compute."""
        return not self._heads

    @property
    def modes(self) -> dict[str, Mode]:
        """Whether a lower or a higher value is better, for the metrics where that is known."""
        losses = [name for head in self._heads if head.loss for name in ("loss", head.label("loss"))]
        own = {name: mode for head in self._heads for name, mode in head.modes.items()}
        return dict.fromkeys(losses, "min") | own  # type: ignore[return-value]

    @property
    def state_size(self) -> int:
        """How many numbers `sums` gives for each block. Some metrics know that only after `scores`."""
        return sum(map(_size, self._summed.values()))

    def scores(self, outcomes: Outcomes) -> dict[str, float]:
        """Return the metrics of all the rows."""
        for metric in self._stateful.values():
            metric.reset_state()
        rows = len(next(iter(outcomes.values())).actual)
        size = max(1, _CHUNK_VALUES * rows // sum(each.values for each in outcomes.values()))
        chunks = (
            {name: each.take(slice(at, at + size)) for name, each in outcomes.items()} for at in range(0, rows, size)
        )
        logs = [self._measure(tf.nest.map_structure(tf.constant, self._inputs(chunk)), exact=True) for chunk in chunks]
        terms = {name: np.sum([log.terms[name] for log in logs], axis=0, dtype=float) for name in logs[0].terms}
        scores = self._means(terms) | {name: metric.result() for name, metric in logs[0].stateful.items()}
        for name in logs[0].exact:
            keys = (f"{name}/{part}" for part in ("labels", "scores", "weights"))
            scores[name] = exact_auc(*(np.concatenate([log.arrays[key] for log in logs]) for key in keys))
        return {name: float(scores[name]) for name in self._objective.in_order(list(scores))}

    def sums(self, outcomes: Outcomes, blocks: Sequence[Indices]) -> Sums:
        """Return what the metrics add up over each block of rows."""
        inputs = tf.nest.map_structure(tf.constant, self._inputs(outcomes))
        first = self._sums(inputs, tf.constant(blocks[0]))
        dtypes = tf.nest.map_structure(lambda each: each.dtype, first)
        found = self._sum_blocks(inputs, tf.constant(np.concatenate(blocks)), _bounds(blocks), dtypes)
        return Sums(*tf.nest.map_structure(lambda each: np.asarray(each, float), found))

    def scores_of(self, sums: Sums) -> dict[str, Array]:
        """Return the metrics of each set of rows in `sums`."""
        results = self._read_states(sums.states)
        return self._means(sums.terms) | {name: np.asarray(each) for name, each in results.items()}

    @property
    def _summed(self) -> dict[str, keras.Metric]:
        return {name: metric for name, metric in self._stateful.items() if 0 < _size(metric) <= _LARGEST_STATE}

    def _inputs(self, outcomes: Outcomes) -> Inputs:
        inputs = {}
        for head in self._heads:
            arrays = _as_in_training(head, outcomes[head.name]).items()
            inputs[head.name] = {name: for_tensorflow(each, self._floats) for name, each in arrays if each is not None}
        return inputs

    def _measure(self, inputs: Tensors, exact: bool) -> StepLog:
        """Feed a batch to the losses and metrics. As in training, an AUC that isn't `exact` is counted in bins."""
        rows = tf.shape(next(iter(inputs.values()))["labels"])[0]
        self._objective.begin(tf.cast(rows, self._floats), training=not exact)
        log = self._objective.step_log
        for head in self._heads:
            batch = (inputs[head.name].get(name) for name in ("labels", "output", "weights"))
            labels, output, weights = batch
            if head.loss:
                self._objective.head_loss(head, labels, output, weights)
                log.terms[head.label("loss")] = log.losses[head.name]
            self._objective.measure(head, labels, output, weights)
        return log

    def _means(self, terms: Mapping[str, Array]) -> dict[str, Array]:
        with np.errstate(all="ignore"):
            means = {name: each[..., 0] / each[..., 1] for name, each in terms.items()}
        losses = [head.loss_weight * means[head.label("loss")] for head in self._heads if head.loss]
        return means | ({"loss": np.sum(losses, axis=0)} if losses else {})

    def _block_sums(self, inputs: Tensors, rows: Tensor, bounds: Tensor, dtypes: object) -> object:
        return tf.map_fn(
            lambda each: self._sums(inputs, rows[each[0] : each[1]]),
            bounds,
            parallel_iterations=1,
            fn_output_signature=dtypes,
        )

    def _sums(self, inputs: Tensors, rows: Tensor) -> tuple[dict[str, Tensor], dict[str, list[Tensor]]]:
        inputs = tf.nest.map_structure(lambda each: tf.gather(each, rows), inputs)
        for metric in self._summed.values():
            for variable in metric.variables:
                variable.assign(tf.zeros_like(variable))
        terms = {name: tf.stack(each) for name, each in self._measure(inputs, exact=False).terms.items()}
        return terms, {
            name: [each.value.read_value() for each in metric.variables] for name, metric in self._summed.items()
        }

    def _results(self, states: Mapping[str, list[Tensor]]) -> dict[str, Tensor]:
        def result(metric: keras.Metric, values: list[Tensor]) -> Tensor:
            for variable, value in zip(metric.variables, values, strict=True):
                variable.assign(tf.cast(value, variable.dtype))
            return tf.reshape(tf.cast(metric.result(), tf.float64), ())

        return {
            name: tf.map_fn(
                functools.partial(result, metric), states[name], parallel_iterations=1, fn_output_signature=tf.float64
            )
            for name, metric in self._summed.items()
        }


def _bounds(blocks: Sequence[Indices]) -> Tensor:
    """Return where each block begins and ends, once they stand one after another."""
    ends = np.cumsum([0, *map(len, blocks)])
    return tf.constant(np.c_[ends[:-1], ends[1:]])


def _size(metric: keras.Metric) -> int:
    return sum(int(np.prod(variable.shape)) for variable in metric.variables)


def _as_in_training(head: Head, outcome: Outcome) -> dict[str, Array | None]:
    """Return the labels, and the output that a model would give for these predictions."""
    target, labels, output = head.target, outcome.actual, outcome.predicted
    if target.task == "regression":
        labels, output = (
            target.standardised(each.reshape(-1, target.outputs)).reshape(each.shape) for each in (labels, output)
        )
    elif outcome.probabilities is not None:
        output = outcome.probabilities[..., -target.outputs :]
        if head.gives_logits:
            # In single precision, a probability rounds to 1 long before it rounds to 0.
            rest = 1.0 if target.is_multiclass else np.maximum(1 - output, _NEXT_BELOW_ONE)
            output = np.log(np.maximum(output, _SMALLEST) / rest)
    return {"labels": labels, "output": output, "weights": outcome.weights}
