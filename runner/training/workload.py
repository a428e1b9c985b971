"""The seam through which a model and its data come to training, from a config or from a script."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Protocol

from runner.aliases import JsonObject
from runner.config.schema import Config, Named
from runner.data.prepare import PreparedData, prepare_data
from runner.data.spec import LoadContext
from runner.data.splits import StreamSplit
from runner.display.live.reporter import Reporter
from runner.errors import bad_setting
from runner.hooks.base import Hook
from runner.rundir.checkpoints import Checkpoint

if TYPE_CHECKING:
    from runner.engine.builder import BuildRequest
    from runner.engine.interface import Trainer
    from runner.engine.model_info import ReportedMetrics


@dataclass(frozen=True)
class Past:
    """What an existing run has kept. A new run has none of it, and a sweep's trial only the preprocessing."""

    data: LoadContext = field(default_factory=LoadContext)
    fingerprint: JsonObject | None = None  # of the data that it began with
    checkpoint: Checkpoint | None = None
    model_files: Mapping[str, bytes] = field(default_factory=dict)


class EngineBuilder(Protocol):
    """A model whose steps are traced. They are compiled only once the hooks have said what they fetch."""

    def reported_metrics(self) -> ReportedMetrics:
        """Return the names of what the steps measure."""

    def compile(self, fetches: Collection[str]) -> Trainer:
        """Return the engine that runs them."""


class Workload(Protocol):
    """A model, its data and its Keras callbacks. `prepare` asks for them in this order."""

    def read_data(self, config: Config, past: Past, reporter: Reporter) -> PreparedData:
        """Return the splits. TensorFlow may not be loaded yet."""

    def callbacks(self, config: Config, reporter: Reporter) -> tuple[Hook | None, list[Named]]:
        """Return the hook that calls the callbacks, and their entries in the stored config."""

    def build(self, request: BuildRequest) -> AbstractContextManager[EngineBuilder]:
        """Return the block in which the model can train."""


class FromConfig:
    """The components that the config names."""

    def read_data(self, config: Config, past: Past, reporter: Reporter) -> PreparedData:
        reporter.stage("Reading the data")
        data, training = (
            prepare_data(config, replace(past.data, progress=reporter.progress, model_files=past.model_files)),
            config.training,
        )
        if past.fingerprint:
            data.fingerprint.require_same(past.fingerprint)
            data.inexact += data.fingerprint.reordered(past.fingerprint)
        reporter.tell(data.notes, data.source.warnings)
        train = data.splits["train"]
        if training.steps_per_epoch or not isinstance(train, StreamSplit):
            return data
        if train.endless:
            if not (training.steps and training.validate_every_steps):
                fix = "give `steps_per_epoch`, or `steps` and `validate_every_steps`"
                raise bad_setting(("training",), f"the train split never ends, so {fix}.")
        elif train.length is None and _schedule_needs_epoch_length(config):
            from runner.data.streams.probing import counted

            data.splits["train"] = counted(train)
        return data

    def callbacks(self, config: Config, reporter: Reporter) -> tuple[Hook | None, list[Named]]:
        if not config.callbacks:
            return None, []
        from runner.hooks.keras_callbacks.from_config import make_callbacks

        return make_callbacks(config, reporter.note)

    @contextmanager
    def build(self, request: BuildRequest) -> Iterator[EngineBuilder]:
        from runner.engine.builder import Builder
        from runner.models.building import own_session

        config = request.config
        with own_session(config.seed, config.training.dtype_policy), closing(Builder(request)) as builder:
            yield builder


def _schedule_needs_epoch_length(config: Config) -> bool:
    return bool(config.training.epochs) and any(
        choice.schedule.parameters.get("steps", 0) is None for choice in config.optimizers
    )
