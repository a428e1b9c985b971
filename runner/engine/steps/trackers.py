"""The metrics that a model keeps and updates itself."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

import keras
import tensorflow as tf

from runner.engine.objective.label_formats import as_floats
from runner.engine.objective.objective import Objective, StepLog


class Trackers:
    """Reads a model's own metrics.

    Keras's give running means. Emptied after every step, they give the step's own values.
    """

    def __init__(self, model: keras.Model, objective: Objective) -> None:
        self.model, self.objective = model, objective
        self._watchers = 0  # the replicas that are being traced

    @contextmanager
    def watching(self) -> Iterator[None]:
        """Note which metrics the block updates and reads.

        A step may return a metric's value under any key, and may return one that only another step updates.
        """
        if not self._watchers:
            self._watched = list({id(metric): metric for metric in self.model.metrics}.values())
            for metric in self._watched:
                vars(metric).update(self._spies(metric))
        self._watchers += 1
        try:
            yield
        finally:
            self._watchers -= 1
            for metric in () if self._watchers else self._watched:
                del vars(metric)["result"], vars(metric)["update_state"]

    def take_logs(self, step_log: StepLog, logs: Mapping[str, object]) -> None:
        """Enter what a model's own step or `compute_metrics` has returned into the step's log."""
        step_log.row_by_row = False
        for name, value in _flat(logs).items():
            metric = next((metric for result, metric in step_log.results if result is value), None)
            if (
                name in step_log.terms
                or name in step_log.stateful
                or (metric is not None and not self._was_updated(metric))
            ):
                continue
            if metric is None or _is_mean(metric):
                step_log.add_mean(name, tf.reduce_mean(as_floats(value)))
            else:
                step_log.stateful[name] = metric
        self._empty(step_log)

    def take_updated(self, step_log: StepLog) -> None:
        """Report the metrics that the model's layers, or its compute_loss, have updated."""
        for metric in filter(self._was_updated, self.model.metrics):
            if metric.name in step_log.terms or not metric.variables:
                continue
            step_log.row_by_row = False
            if _is_mean(metric):
                step_log.terms[metric.name] = tuple(as_floats(each) * 1 for each in (metric.total, metric.count))
            else:
                step_log.stateful[metric.name] = metric
        if not step_log.row_by_row:
            self._empty(step_log)

    def _spies(self, metric: keras.Metric) -> dict[str, Callable[..., object]]:
        own_result, own_update = metric.result, metric.update_state

        def result() -> object:
            value = own_result()
            self.objective.step_log.results.append((value, metric))
            return value

        def update_state(*arguments: object, **settings: object) -> object:
            self.objective.step_log.updated.append(metric)
            return own_update(*arguments, **settings)

        return {"result": result, "update_state": update_state}

    def _was_updated(self, metric: keras.Metric) -> bool:
        return any(metric is each for each in self.objective.step_log.updated)

    def _empty(self, step_log: StepLog) -> None:
        for metric in filter(self._was_updated, self.model.metrics):
            if not any(metric is each for each in step_log.stateful.values()):
                metric.reset_state()


def _is_mean(metric: keras.Metric) -> bool:
    return isinstance(metric, keras.metrics.Mean) and type(metric).result is keras.metrics.Mean.result


def _flat(logs: Mapping[str, object]) -> dict[str, object]:
    flat: dict[str, object] = {}
    for name, value in logs.items():
        flat.update(_flat(value) if isinstance(value, Mapping) else {name: value})
    return flat
