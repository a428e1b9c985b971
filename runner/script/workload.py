"""What a script hands to training for one stage."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, field, replace

import keras

from runner.aliases import JsonObject
from runner.config.schema import Config, Named
from runner.data.prepare import PreparedData
from runner.display.live.reporter import Reporter
from runner.engine.builder import AdoptingBuilder, BuildRequest
from runner.engine.driven import DrivenTrainer
from runner.hooks.base import Hook
from runner.internals.models import compile_record
from runner.training.workload import EngineBuilder, Past

_STOP_SETTINGS = ("monitor", "patience", "baseline", "start_from_epoch")
_last_built: list[tuple[object, object, AdoptingBuilder]] = []  # for a script that trains one epoch at a time


@dataclass(frozen=True)
class Stage:
    """A `Workload` that is ready-made. The script keeps its own Keras session."""

    model: keras.Model | None  # the one to store
    data: PreparedData
    training: JsonObject  # the config's section
    hook: Hook  # which saves the state of the script's own objects
    describe: Callable[[], JsonObject]  # all that a later call must share to be this stage, once the model is built
    listeners: Sequence[keras.callbacks.Callback] = ()
    steering: JsonObject = field(default_factory=dict)  # what may change while there is more to train
    seed: int | None = None  # if the call names one
    arrays: Sequence[object] = ()  # as the script gave them
    has_hooks: bool = False  # from Python, which may fetch other values than the last stage's
    driven: DrivenTrainer | None = None  # if the engine doesn't take the steps

    def read_data(self, config: Config, past: Past, reporter: Reporter) -> PreparedData:
        reporter.tell(self.data.notes, ())
        return self.data

    def callbacks(self, config: Config, reporter: Reporter) -> tuple[Hook, list[Named]]:
        return self.hook, self.stoppers()

    def build(self, request: BuildRequest) -> AbstractContextManager[EngineBuilder]:
        if self.driven:
            return nullcontext(self.driven)
        assert self.model
        # The objects are held as long as their ids are, so that no other object can get one of them.
        objects = (
            self.model,
            self.model.optimizer,
            compile_record(self.model),
            *self.model.trainable_weights,
            *self.arrays,
        )
        training = replace(request.config.training, epochs=None, initial_epoch=0)
        key = (
            [*map(id, objects)],
            self.data.fingerprint.to_json(),
            training,
            request.config.seed,
            request.config.hooks,
        )
        earlier = _last_built.pop() if _last_built else None
        is_same = earlier and earlier[0] == key and earlier[2].can_be_reopened and not self.has_hooks
        builder = earlier[2].reopened() if earlier and is_same else AdoptingBuilder(request, self.model)
        _last_built.append((key, objects, builder))
        return closing(builder)

    def stoppers(self) -> list[Named]:
        """Return the settings of each EarlyStopping. They are stored, so that a change to them lifts a stop."""
        return [
            {"name": "EarlyStopping", "min_delta": abs(each.min_delta)}
            | {key: getattr(each, key) for key in _STOP_SETTINGS}
            for each in self.listeners
            if isinstance(each, keras.callbacks.EarlyStopping)
        ]
