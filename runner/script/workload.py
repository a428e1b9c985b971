"""A script's own model, data and callbacks, as training takes them."""

from contextlib import AbstractContextManager, closing
from dataclasses import dataclass

import keras

from runner.config.schema import Config, Named
from runner.data.prepare import PreparedData
from runner.display.live.reporter import Reporter
from runner.engine.builder import AdoptingBuilder, BuildRequest
from runner.hooks.keras_callbacks.hook import KerasCallbacks
from runner.training.workload import EngineBuilder, Past

_STOP_SETTINGS = ("monitor", "patience", "baseline", "start_from_epoch")


@dataclass(frozen=True)
class FromScript:
    """A `Workload` that is ready-made. The script keeps its own Keras session."""

    model: keras.Model
    data: PreparedData
    listeners: KerasCallbacks

    def read_data(self, config: Config, past: Past, reporter: Reporter) -> PreparedData:
        reporter.tell(self.data.notes, ())
        return self.data

    def callbacks(self, config: Config, reporter: Reporter) -> tuple[KerasCallbacks, list[Named]]:
        return self.listeners, self.stoppers()

    def build(self, request: BuildRequest) -> AbstractContextManager[EngineBuilder]:
        return closing(AdoptingBuilder(request, self.model))

    def stoppers(self) -> list[Named]:
        """Return the settings of each EarlyStopping. They are stored, so that a change to them lifts a stop."""
        return [
            {"name": "EarlyStopping", "min_delta": abs(each.min_delta)}
            | {key: getattr(each, key) for key in _STOP_SETTINGS}
            for each in self.listeners.callbacks
            if isinstance(each, keras.callbacks.EarlyStopping)
        ]
