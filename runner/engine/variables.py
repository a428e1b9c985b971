"""Every variable of a run, in an order that is the same in every process."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import TypeAlias

import keras
import numpy as np
import tensorflow as tf

from runner.data.splits import Shard
from runner.engine.replicas.strategies import copies
from runner.engine.weights import as_numbers, as_stored, assign_all, read_all, require_same_vocabularies, swapped_in
from runner.internals.averages import averaged, implied_averages, is_swapped, moving_averages, set_swapped
from runner.internals.layers import model_variables, vocabulary_digests
from runner.internals.optimizers import counters
from runner.internals.seeds import global_seed_generator
from runner.rundir.checkpoints import SWAPPED
from runner.rundir.tensor_file import Arrays

Variable: TypeAlias = "keras.Variable | tf.Variable"

_SEED_DISTANCE = 1_000_003  # between the seeds of one replica and the next


class Variables:
    """Reads and writes a run's variables in groups.

    They are known by position, since Keras's names depend on what was built before.
    """

    def __init__(
        self,
        model: keras.Model,
        optimizers: Sequence[keras.Optimizer],
        accumulators: Sequence[Variable],
        others: Iterable[Variable],
        unsaved: Iterable[Variable],
        shard: Shard,
        use_averages: bool,
    ) -> None:
        self.shard = shard
        self.accumulators = raw_variables(accumulators)  # of the metrics; the first replica holds their sums
        left_out = set(map(id, raw_variables(unsaved)))
        kept = [each for each in raw_variables(_in_order(optimizers)) if id(each) not in left_out]
        self.groups = {"model": raw_variables(model_variables(model)), "optimizer": kept}
        seen = {id(each) for each in (*self.groups["model"], *kept)} | left_out
        self.groups["other"] = list(
            {id(each): each for each in raw_variables([*accumulators, *others]) if id(each) not in seen}.values()
        )
        self.seeds = [each for group in self.groups.values() for each in group if _is_seed(each)]
        self._averaging = list(optimizers) if use_averages else []
        for optimizer in self._averaging:
            set_swapped(optimizer, False)  # a script's may have been through an earlier run
        weights = {id(weight) for weight in model.weights}
        self.weight_names = [each.path if id(each) in weights else None for each in model_variables(model)]
        alike = {id(each) for each in raw_variables(model.weights) if each.dtype.is_floating} | set(
            map(id, self.groups["optimizer"])
        )
        self._per_replica = [each for group in self.groups.values() for each in group if id(each) not in alike]
        self._vocabularies = vocabulary_digests(model)

    def read(self) -> Arrays:
        """Return the values by group, with the digests of the vocabularies."""
        arrays = {group: read_all(each) for group, each in self.groups.items()}
        arrays["optimizer"] += [as_stored(average) for _, average in self._implied_averages()]
        swapped = [weight for each in self._averaging if is_swapped(each) for weight, _ in moving_averages(each)]
        marks = {SWAPPED: [np.array(self._positions("model", swapped))]} if swapped else {}
        return {**arrays, **marks, "vocabulary": self._vocabularies}

    def read_replicas(self) -> Arrays:
        """Return what each replica has of its own, such as its seeds. The first one's is in the other groups."""
        replicas = enumerate(range(self.shard.first, self.shard.first + self.shard.count))
        return {
            _group(index): read_all([copies(v)[copy] for v in self._per_replica]) for copy, index in replicas if index
        }

    def write(self, arrays: Arrays) -> None:
        """Assign what `read` and `read_replicas` returned."""
        require_same_vocabularies(self._vocabularies, arrays)
        for group, variables in self.groups.items():
            has_more = group == "optimizer" and next(self._implied_averages(), None)
            assign_all(variables, arrays.get(group, [])[: len(variables) if has_more else None], group)
        swapped = swapped_in(arrays)
        for each in self._averaging:
            weights = [weight for weight, _ in moving_averages(each)] if swapped else []
            set_swapped(each, not swapped.isdisjoint(self._positions("model", weights)))
        if self.shard.total > 1:
            self.write_replicas(arrays)

    def write_replicas(self, arrays: Arrays) -> None:
        """Give each replica what it had of its own. One that the checkpoint lacks starts from the first one's."""
        for copy, index in enumerate(range(self.shard.first, self.shard.first + self.shard.count)):
            if _group(index) in arrays:
                assign_all([copies(each)[copy] for each in self._per_replica], arrays[_group(index)], _group(index))
            elif index:
                for seed in (copies(each)[copy] for each in self.seeds):
                    seed.assign_add(tf.cast(tf.one_hot(0, seed.shape[0], index * _SEED_DISTANCE), seed.dtype))
                for accumulator in (copies(each)[copy] for each in self.accumulators):
                    accumulator.assign(tf.zeros_like(accumulator))

    def average_positions(self) -> list[tuple[int, int]]:
        """Return each averaged weight's position in `model`, with that of its average in `optimizer`.

        An average that is no variable stands after those that are.
        """
        moving = [pair for each in self._averaging for pair in moving_averages(each)]
        implied, end = [weight for weight, _ in self._implied_averages()], len(self.groups["optimizer"])
        weights = self._positions("model", [*(weight for weight, _ in moving), *implied])
        averages = [*self._positions("optimizer", [average for _, average in moving]), *range(end, end + len(implied))]
        return list(zip(weights, averages, strict=True))

    def weights_are_finite(self, arrays: Arrays) -> bool:
        """Whether the trainable weights among these arrays are all finite."""
        pairs = zip(self.groups["model"], arrays["model"], strict=True)
        watched = (as_numbers(array) for variable, array in pairs if variable.trainable and variable.dtype.is_floating)
        return all(np.isfinite(array).all() for array in watched)

    def averaged(self) -> AbstractContextManager[None]:
        """Return a block in which the weights are those that predictions use."""
        return averaged(self._averaging)

    def _implied_averages(self) -> Iterator[tuple[keras.Variable, tf.Tensor]]:
        return (pair for each in self._averaging for pair in implied_averages(each))

    def _positions(self, group: str, variables: Iterable[Variable]) -> list[int]:
        positions = {id(each): position for position, each in enumerate(self.groups[group])}
        return [positions[id(each)] for each in raw_variables(variables)]


@contextmanager
def preserved(variables: list[tf.Variable]) -> Iterator[None]:
    """Give the variables their values back after the block."""
    variables = [copy for variable in variables for copy in copies(variable)]
    values = [variable.read_value() for variable in variables]
    try:
        yield
    finally:
        for variable, value in zip(variables, values, strict=True):
            variable.assign(value, read_value=False)


def global_seed_variables() -> list[tf.Variable]:
    """Return the state behind keras.random calls that are given no seed."""
    return [global_seed_generator().state.value]


def _in_order(optimizers: Sequence[keras.Optimizer]) -> list[keras.Variable]:
    """Return all their variables with the counters first, where `evaluate` finds them without a training step."""
    first = [variable for each in optimizers for variable in counters(each)]
    return first + [variable for each in optimizers for variable in each.variables[len(counters(each)) :]]


def _group(replica: int) -> str:
    return f"replica-{replica}"


def raw_variables(variables: Iterable[Variable]) -> list[tf.Variable]:
    """Return the TensorFlow variable behind each."""
    return [each.value if isinstance(each, keras.Variable) else each for each in variables]


def _is_seed(variable: tf.Variable) -> bool:
    """Whether this is the state of a keras.random.SeedGenerator or of a tf.random.Generator."""
    return "seed_generator_state" in variable.name or "StateVar" in variable.name
