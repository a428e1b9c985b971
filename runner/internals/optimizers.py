"""The inside of Keras's optimizers: a faster Adam, their rates and counters, and changes to their updates."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial

import keras
import tensorflow as tf

from runner.internals.patching import patched


def fuse_update(optimizer: keras.Optimizer) -> None:
    """Make Adam and AdamW update each weight with one TensorFlow kernel, where Keras uses some 30 operations."""
    if type(optimizer) in (keras.optimizers.Adam, keras.optimizers.AdamW) and not optimizer.amsgrad:
        vars(optimizer)["update_step"] = partial(_adam_update, optimizer, optimizer.update_step)


def _adam_update(
    adam: keras.optimizers.Adam,
    unfused: Callable[..., None],
    gradient: tf.Tensor,
    variable: keras.Variable,
    rate: tf.Tensor,
) -> None:
    if isinstance(gradient, tf.IndexedSlices) or tf.as_dtype(variable.dtype) != tf.float32:
        unfused(gradient, variable, rate)
        return
    index, step = adam._get_variable_index(variable), tf.cast(adam.iterations, tf.float32) + 1
    beta_1, beta_2 = float(adam.beta_1), float(adam.beta_2)
    tf.raw_ops.ResourceApplyAdam(
        var=(variable.value if isinstance(variable, keras.Variable) else variable).handle,
        m=adam._momentums[index].value.handle,
        v=adam._velocities[index].value.handle,
        beta1_power=tf.pow(beta_1, step),
        beta2_power=tf.pow(beta_2, step),
        lr=tf.cast(rate, tf.float32),
        beta1=beta_1,
        beta2=beta_2,
        epsilon=float(adam.epsilon),
        grad=tf.cast(gradient, tf.float32),
    )


def rate_variable(optimizer: keras.Optimizer | None) -> keras.Variable | None:
    """Return the variable that holds an optimizer's rate, or None if it follows a schedule or has several rates."""
    inner = getattr(optimizer, "inner_optimizer", optimizer)
    rate = None if hasattr(inner, "optimizers") else getattr(inner, "_learning_rate", None)
    return rate if isinstance(rate, keras.Variable) else None


def unfuse_update(optimizer: keras.Optimizer) -> None:
    """Undo `fuse_update`, for an optimizer that goes back to its owner."""
    vars(optimizer).pop("update_step", None)


def first_plain(optimizer: keras.Optimizer) -> keras.Optimizer:
    """Return the optimizer itself or, for one that wraps others, the first of those."""
    return plain_optimizers(optimizer)[0]


def schedule_of(optimizer: keras.Optimizer) -> object:
    """Return the schedule or the function that gives an optimizer's rate, or None if that is a number."""
    rate = first_plain(optimizer)._learning_rate
    return rate if callable(rate) else None


def rate_at(optimizer: keras.Optimizer, step: int) -> float:
    """Return the rate that an optimizer's schedule gives at a step, or its current rate if it has none."""
    plain = first_plain(optimizer)
    if isinstance(plain._learning_rate, keras.optimizers.schedules.LearningRateSchedule):
        return float(plain._learning_rate(tf.constant(step, tf.int64)))
    return float(keras.ops.convert_to_numpy(plain.learning_rate))


def plain_optimizers(optimizer: keras.Optimizer) -> list[keras.Optimizer]:
    """Return the optimizer itself or, for one that wraps others, those."""
    inner = getattr(optimizer, "inner_optimizer", optimizer)
    return list(getattr(inner, "optimizers", [inner]))


def trained_weights(optimizer: keras.Optimizer) -> list[keras.Variable]:
    """Return the weights that an optimizer was built with."""
    return [weight for plain in plain_optimizers(optimizer) for weight in plain._trainable_variables]


def counters(optimizer: keras.Optimizer) -> list[keras.Variable]:
    """Return the first variables of a built optimizer, up to its step count and rate. No weight has a part in them."""
    plain = first_plain(optimizer)
    variables, last = optimizer.variables, rate_variable(plain)
    last = plain._iterations if last is None else last
    return list(variables[: 1 + next((index for index, each in enumerate(variables) if each is last), -1)])


@contextmanager
def scaling_updates(
    optimizer: keras.Optimizer, factors: Callable[[], Sequence[tuple[keras.Variable, float]]]
) -> Iterator[None]:
    """Multiply the rate with which some weights are updated and decayed. Scaling gradients would do nothing to Adam."""
    with ExitStack() as patches:
        for plain in plain_optimizers(optimizer):
            scaled = _ScaledUpdates(plain, factors)
            patches.enter_context(patched(plain, "update_step", scaled.update_step))
            patches.enter_context(patched(plain, "_apply_weight_decay", scaled.apply_weight_decay))
        yield


class _ScaledUpdates:
    def __init__(self, plain: keras.Optimizer, factors: Callable[[], Sequence[tuple[keras.Variable, float]]]) -> None:
        self._plain, self._factors = plain, factors
        self._update_step = plain.update_step
        self._by_key: dict[object, float] = {}

    def update_step(self, gradient: tf.Tensor, variable: keras.Variable, rate: tf.Tensor) -> None:
        with self._rate_times(self._by_key.get(self._plain._var_key(variable), 1.0), rate) as scaled:
            self._update_step(gradient, variable, scaled)

    def apply_weight_decay(self, variables: Iterable[keras.Variable]) -> None:
        # Keras calls this ahead of the updates, when a model that builds layers in its step has all its weights.
        self._by_key = {self._plain._var_key(weight): factor for weight, factor in self._factors()}
        for variable in variables:
            factor = self._by_key.get(self._plain._var_key(variable), 1.0)
            with self._rate_times(factor, self._plain.learning_rate):
                type(self._plain)._apply_weight_decay(self._plain, [variable])  # which replicas replace

    @contextmanager
    def _rate_times(self, factor: float, rate: tf.Tensor) -> Iterator[tf.Tensor]:
        scaled = keras.ops.convert_to_tensor(rate) * factor
        with patched(self._plain, "_get_current_learning_rate", lambda: scaled):
            yield scaled


def slots_of(plain: keras.Optimizer, weight: keras.Variable) -> list[keras.Variable]:
    """Return what a built optimizer keeps for one weight, such as its momentum, but not its moving average."""
    index = plain._trainable_variables_indices.get(plain._var_key(weight))
    if index is None:
        return []
    others = ("_variables", "_trainable_variables", "_model_variables_moving_average")
    lists = (each for name, each in vars(plain).items() if isinstance(each, list) and name not in others)
    own = set(map(id, plain.variables))
    return [each[index] for each in lists if len(each) == len(plain._trainable_variables) and id(each[index]) in own]


def scale_accumulated(plain: keras.Optimizer, factor: tf.Tensor) -> tf.Tensor:
    """Multiply the gradients that it has accumulated, and return whether the next step applies them."""
    for gradient in plain._accumulated_gradients:
        gradient.assign(gradient.value * factor)
    return (plain._iterations.value + 1) % plain.gradient_accumulation_steps == 0


def applied_steps(plain: keras.Optimizer) -> int:
    """Return how many batches an optimizer has taken, without those whose gradients are still being accumulated."""
    count = int(plain._iterations.numpy())
    return count - count % int(plain.gradient_accumulation_steps or 1)


@contextmanager
def counting_from(plain: keras.Optimizer, starts: Callable[[], Iterable[tuple[keras.Variable, int]]]) -> Iterator[None]:
    """Make the update of some weights count its steps from a later start.

    Keras has one count for all weights. Adam would take the empty moments of a weight that joins late for settled
    ones, and move it by up to six times the rate.
    """
    update_step, state = plain.update_step, vars(plain)

    def update(gradient: tf.Tensor, variable: keras.Variable, rate: tf.Tensor) -> None:
        key, count = plain._var_key(variable), plain._iterations
        start = next((start for weight, start in starts() if plain._var_key(weight) == key), 0)
        state["_iterations"] = count - start if start else count
        try:
            update_step(gradient, variable, rate)
        finally:
            state["_iterations"] = count

    with patched(plain, "update_step", update):
        yield
