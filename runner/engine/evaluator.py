"""Scoring a model on a split."""

import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from runner.config.schema import MAX_STEPS_PER_CALL, Config
from runner.data.splits import ArraySplit, Share, StreamSplit
from runner.distributed.cluster import SINGLE_PROCESS, Cluster
from runner.engine.call_length import CallLength
from runner.engine.failures import explaining_failures
from runner.engine.feeds import make_feed
from runner.engine.feeds.arrays import ArrayFeed
from runner.engine.feeds.base import Feed
from runner.engine.memory import bytes_per_row
from runner.engine.objective.accumulators import exact_auc
from runner.engine.replicas.replicas import gather_arrays
from runner.engine.step_results import Means
from runner.engine.steps.steps import Steps
from runner.engine.steps.tracer import Tracer
from runner.engine.variables import preserved
from runner.models.building import has_fixed_batch

_BATCH_FACTOR = 32
_BATCH_BYTES = 2**25  # of all that a batch computes; beyond the caches, more rows gain nothing


class Evaluator:
    """Runs as a graph even where training uses XLA: scoring is a small part of the time, and compiling it isn't."""

    def __init__(
        self,
        config: Config,
        steps: Steps,
        splits: Mapping[str, ArraySplit | StreamSplit],
        tracer: Tracer,
        team: Cluster = SINGLE_PROCESS,
    ) -> None:
        self.config, self.steps, self.splits, self.tracer = config, steps, splits, tracer
        self.team = team
        self._share = tracer.replicas.share if tracer.replicas else Share()
        self._feeds: dict[str, Feed] = {}
        self._pace = CallLength(MAX_STEPS_PER_CALL)

    def close(self) -> None:
        for feed in self._feeds.values():
            feed.close()

    def score(self, split: str, interrupted: Callable[[], bool] = lambda: False) -> dict[str, float] | None:
        """None if interrupted. Training shares the metrics that keep state, so theirs is put back."""
        feed = self.feed(split)
        sheet = feed.step.sheet
        state = [variable.value for metric in sheet.running.values() for variable in metric.variables]
        means: Means = {}
        arrays: dict[str, list[Any]] = {}
        with explaining_failures(self.config), preserved(state):
            for metric in sheet.running.values():
                metric.reset_state()
            feed.seek(1, 0)
            while not feed.exhausted:
                count = self.team.decide(0 if interrupted() else self._pace.steps)
                if not count:
                    return None
                started = time.perf_counter()
                readings = feed.run([0.0] * count)
                self._pace.update(len(readings), time.perf_counter() - started)
                gather_arrays(readings, self.team)
                readings.add_to(means)
                for name, pieces in readings.arrays.items():
                    arrays.setdefault(name, []).extend(pieces)
            return self.steps.objective.report(
                means, sheet.running, {name: _area(name, arrays) for name in sheet.exact if self.team.is_chief}
            )

    def feed(self, split: str) -> Feed:
        if split not in self._feeds:
            feed = make_feed(self.splits[split], self.config.training.batch_size, None, self._share)
            alike = [other for other in self._feeds.values() if other.batch_spec == feed.batch_spec]
            self._feeds[split] = feed
            if alike and isinstance(feed, ArrayFeed) and isinstance(alike[0], ArrayFeed):
                feed.reuse(alike[0])
            else:
                self._compile_for(feed)
        return self._feeds[split]

    def _compile_for(self, feed: Feed) -> None:
        step = self.tracer.trace(self.steps.evaluate, feed)
        if isinstance(feed, ArrayFeed) and step.sheet.row_by_row and not has_fixed_batch(self.steps.model):
            fitting = (
                _BATCH_BYTES * self._share.count // bytes_per_row(step.graph) * self._share.total if step.graph else 0
            )
            feed.resize(max(feed.batch_size, min(_BATCH_FACTOR * feed.batch_size, fitting)))
        feed.attach(step, "eager" if self.tracer.eager else "graph")


def _area(name: str, arrays: dict[str, list[Any]]) -> float:
    return exact_auc(*(np.concatenate(arrays[f"{name}/{part}"]) for part in ("labels", "scores", "weights")))
