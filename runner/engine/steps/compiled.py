"""The steps of a model that its author has compiled: Keras's own, with its optimizer, losses and metrics."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import keras
import numpy as np
import tensorflow as tf

from runner.aliases import Array
from runner.data.spec import DataSpec
from runner.data.splits import Batch
from runner.engine.objective.label_formats import LabelFormat, as_floats, class_distribution, format_of, product
from runner.engine.objective.objective import Objective, StepLog
from runner.engine.step_results import Means
from runner.engine.steps.steps import Steps, global_norm
from runner.errors import bad_setting
from runner.internals.models import weighting_output_losses
from runner.internals.optimizers import first_plain, rate_variable
from runner.internals.patching import patched
from runner.internals.tensorflow import read_now

OWN_RATE = "_learning_rate"  # among the fetched values, if the optimizer chooses its rate itself
_MODEL_METRICS = "_model_metrics"


class CompiledSteps(Steps):
    """Calls `train_step` and `test_step` as `fit` does, so the values are `fit`'s.

    Keras's logs are running values, kept by the model's metrics. Each step copies them into variables, which are read
    when a row of the history is made and are checkpointed like any other.
    """

    follows_fit = True

    def __init__(
        self,
        model: keras.Model,
        spec: DataSpec,
        batch_sizes: tuple[int, int],
        augment: Sequence[keras.Layer] = (),
        class_weights: Mapping[int, float] | None = None,
    ) -> None:
        self.takes_rate = has_one_rate(model)
        self._class_weights = class_weights
        self._batch_sizes = batch_sizes  # of a full batch, in training and in validation
        self._latest: dict[tuple[bool, str], _LatestValue] = {}
        super().__init__(model, optimizers_of(model)[0], _LogsAsMetrics([]), spec, list(augment))

    @property
    def class_weights(self) -> dict[str, list[float]]:
        classifiers = (name for name, target in self.spec.targets.items() if target.task == "classification")
        return {name: list(self._class_weights.values()) for name in classifiers} if self._class_weights else {}

    def train(self, batch: Batch, rate: tf.Tensor) -> StepLog:
        if self.takes_rate:
            self.optimizer.learning_rate = rate
        else:
            rate = tf.identity(keras.ops.convert_to_tensor(first_plain(self.optimizer).learning_rate))
        x, y, weights = self._begin(batch, training=True)
        if self._class_weights:
            weights = product(weights, _weights_by_class(y, self._class_weights))
        step_log = self._run(self.model.train_step, x, y, weights)
        if not self.takes_rate:
            step_log.fetched[OWN_RATE] = rate
        if "weight_norm" in self.fetches:
            step_log.fetched["weight_norm"] = global_norm([each.value for each in self.model.trainable_weights])
        return step_log

    def evaluate(self, batch: Batch, rate: tf.Tensor) -> StepLog:
        return self._run(self.model.test_step, *self._begin(batch, training=False))

    def fetchable(self, step_log: StepLog) -> tuple[str, ...]:
        return "loss", "weight_norm"

    def _compile(self) -> None:
        """Leave the model as its author compiled it."""

    def _run(self, step: Callable[[object], object], x: object, y: object, weights: object) -> StepLog:
        step_log, losses, compute_loss = self.objective.step_log, [], self.model.compute_loss
        graph = tf.compat.v1.get_default_graph()

        def recording_loss(*arguments: object, **settings: object) -> tf.Tensor:
            loss = compute_loss(*arguments, **settings)
            if tf.compat.v1.get_default_graph() is graph:  # one from inside a tf.cond can't be used out here
                losses.append(loss)
            return loss

        # `fit` counts a full batch by its rows in each output's own loss, and a short one as a single row.
        is_full = step_log.rows == self._batch_sizes[0 if step_log.training else 1]
        weight = tf.where(is_full, step_log.rows, 1.0)
        with patched(self.model, "compute_loss", recording_loss), weighting_output_losses(self.model, weight):
            logs = step(keras.utils.pack_x_y_sample_weight(x, as_compiled_for(self.model, self.spec, y), weights))
        if not isinstance(logs, Mapping):
            raise bad_setting(("model",), f"the model's train_step and test_step must return a dict, not {type(logs)}.")
        values = dict(_flat(self._as_fit_reports(logs)))
        step_log.row_by_row = False
        step_log.stateful = {name: self._keep(name, value, step_log.training) for name, value in values.items()}
        step_log.stateful[_MODEL_METRICS] = _ModelMetrics(self.model)
        # What hooks see as the step's loss, and what tells a divergence.
        parts = losses[:1] or _reported_losses(values)
        self.objective.record_loss(sum((tf.reduce_mean(as_floats(each)) for each in parts), as_floats(0.0)))
        return step_log

    def _as_fit_reports(self, logs: Mapping[str, object]) -> Mapping[str, object]:
        """Return the results of the model's metrics if they have just the names of the step's logs, as `fit` does."""
        results: Mapping[str, object] = self.model.get_metrics_result() if _all_built(self.model) else {}
        return results if set(results) == set(logs) else logs

    def _keep(self, name: str, value: tf.Tensor, training: bool) -> "_LatestValue":
        if (training, name) not in self._latest:
            if not value.shape.is_fully_defined():
                raise bad_setting(("model",), f"the step's value {name!r} varies in shape. Reduce it to a number.")
            self._latest[training, name] = _LatestValue(value.shape, value.dtype)
        latest = self._latest[training, name]
        latest.variable.assign(tf.cast(value, latest.variable.dtype))
        return latest


def as_compiled_for(model: keras.Model, spec: DataSpec, y: object) -> object:
    """Make classes one-hot again if the compiled loss takes that. A data source's labels arrive as indices."""
    target = next(iter(spec.targets.values()))
    if len(spec.targets) > 1 or target.task != "classification":
        return y
    assert isinstance(y, tf.Tensor)
    if not _takes_one_hot(model.loss):
        soft = class_distribution(target, y)
        if soft is not None and "sparse" in str(getattr(model.loss, "name", model.loss)).lower():
            raise bad_setting(("model",), "its sparse loss can't take soft or mixed labels. Use a categorical one.")
        return soft[..., 1:] if soft is not None and target.is_binary else y
    return tf.one_hot(y, len(target.classes or ())) if y.dtype.is_integer else y


def optimizers_of(model: keras.Model) -> list[keras.Optimizer]:
    """Return the optimizers that a model trains with: those that its own `compile` keeps, or else the usual one."""
    own = [each for name, each in vars(model).items() if isinstance(each, keras.Optimizer) and name != "optimizer"]
    others = [each for each in own if each is not model.optimizer]
    # `super().compile()` without arguments leaves an RMSprop that nothing uses.
    is_leftover = bool(others) and type(model.optimizer) is keras.optimizers.RMSprop and not model.optimizer.built
    usual = [] if model.optimizer is None or is_leftover else [model.optimizer]
    return [*usual, *others] or [keras.optimizers.SGD(0.0)]


def has_one_rate(model: keras.Model) -> bool:
    """Whether the model trains with one optimizer whose rate is a number, which the run can then set."""
    return optimizers_of(model) == [model.optimizer] and rate_variable(model.optimizer) is not None


def entries(name: str, value: object) -> Iterator[tuple[str, float]]:
    """Yield a value as numbers for the history: for an array its mean, and each entry as `name[i]`."""
    array = np.asarray(value, np.float64)
    yield name, float(array.mean() if array.ndim else array)
    if array.ndim:
        yield from ((f"{name}{list(index)}", float(entry)) for index, entry in np.ndenumerate(array))


class _LatestValue:
    """One of the last step's logs, with the methods of a metric."""

    def __init__(self, shape: tf.TensorShape, dtype: tf.DType) -> None:
        with tf.init_scope():
            self.variable = tf.Variable(tf.zeros(shape, dtype if dtype == tf.float64 else tf.float32), trainable=False)
        self.variables = [self.variable]

    def result(self) -> Array:
        return read_now(self.variable)

    def reset_state(self) -> None:
        """Do nothing: the next step overwrites it."""


class _ModelMetrics:
    """All of a model's own metrics as one, to be reset and checkpointed."""

    def __init__(self, model: keras.Model) -> None:
        self._model = model

    @property
    def variables(self) -> list[keras.Variable]:
        return [variable for metric in self._model.metrics for variable in metric.variables]

    def reset_state(self) -> None:
        self._model.reset_metrics()


class _LogsAsMetrics(Objective):
    """Reports the step's logs. It has no heads, since the model computes its losses itself."""

    def report(
        self, means: Means, stateful: Mapping[str, keras.Metric], more: Mapping[str, float] | None = None
    ) -> dict[str, float]:
        if not stateful:
            return super().report(means, {})
        names = self.in_order([name for name in stateful if name != _MODEL_METRICS])
        return dict(entry for name in names for entry in entries(name, stateful[name].result()))

    def names(self, step_log: StepLog) -> list[str]:
        return self.in_order([name for name in step_log.stateful if name != _MODEL_METRICS])


def _flat(logs: Mapping[str, object]) -> Iterator[tuple[str, tf.Tensor]]:
    for name, value in logs.items():
        if isinstance(value, Mapping):
            yield from _flat(value)
        elif value is not None:
            yield name, keras.ops.convert_to_tensor(value)


def _reported_losses(values: Mapping[str, tf.Tensor]) -> list[tf.Tensor]:
    return [values["loss"]] if "loss" in values else [value for name, value in values.items() if "loss" in name]


def _all_built(model: keras.Model) -> bool:
    """Whether every metric has a result. Compiled ones have none if the model's own step never feeds them."""
    return all(getattr(metric, "built", True) for metric in model.metrics if metric.name == "compile_metrics")


def _takes_one_hot(loss: object) -> bool:
    if isinstance(loss, keras.Loss):
        return format_of(loss) is LabelFormat.CATEGORICAL
    return str(getattr(loss, "__name__", loss)).lower().startswith("categorical")


def _weights_by_class(y: object, class_weights: Mapping[int, float]) -> tf.Tensor:
    """Return each label's weight, 1 unless listed. As in `fit`, labels with a last axis wider than 1 are one-hot."""
    if not isinstance(y, tf.Tensor):
        raise bad_setting(("training", "class_weights"), "needs a model with a single output.")
    if y.shape.rank > 1:
        y = y[..., 0] if y.shape[-1] == 1 else tf.argmax(y, -1)
    labels = tf.cast(tf.round(tf.cast(y, tf.float32)), tf.int32)  # [batch, ...]
    listed = labels[..., None] == tf.constant(list(class_weights), tf.int32)  # [batch, ..., listed classes]
    weights = tf.reduce_sum(tf.where(listed, tf.constant(list(class_weights.values()), tf.float32), 0.0), -1)
    return tf.where(tf.reduce_any(listed, -1), weights, 1.0)
