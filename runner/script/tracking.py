"""A training loop of the user's own, as a stage."""

import itertools
import random
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from runner.aliases import JsonObject
from runner.config.values import NO_MONITOR
from runner.data import generators
from runner.data.as_given import prepare_unread
from runner.data.streams.pipelines import Passes, shuffles_of
from runner.engine.driven import DrivenTrainer
from runner.engine.model_info import ReportedMetrics
from runner.errors import UsageError
from runner.hooks.base import Hook
from runner.hooks.context import guessed_modes
from runner.hooks.keras_callbacks.hook import as_number
from runner.internals import datasets
from runner.internals.seeds import global_seed_generator
from runner.rundir.tensor_file import Arrays
from runner.script import same_run
from runner.script.driving import Driver
from runner.script.sequence import Halt, Slot
from runner.script.workload import Stage

_END = object()
_GENERATORS = (random.Random, np.random.RandomState, np.random.Generator)


class Paused(Halt):
    """Leaves the `with` block, whose remaining code is for a loop that has ended."""


class TrackedLoop:
    """What `runner.track` gives: the batches to train on, and a place for their numbers.

    Attributes:
        step: The number of batches given out, counted from the start of the run.
        epoch: That of the present batch, counted from 1.
        ends_epoch: Whether the present batch is the last of its epoch.
    """

    def __init__(self, slot: Slot, objects: Mapping[str, object], caller: same_run.Caller) -> None:
        self.step, self.epoch, self.ends_epoch = 0, 0, False
        self._slot, self._objects, self._caller = slot, dict(objects), caller
        self.seeds = keras.random.SeedGenerator(random.getrandbits(31), name="tf_random")
        self._state = _PythonState(self._sorted(objects))
        self._driver: Driver | None = None
        self._values: dict[str, float] | None = None  # of the step that the stage has yet to hear of
        self._rows = 0
        self._restored: tuple[Arrays, JsonObject] | None = None

    @property
    def stopped(self) -> bool:
        """Whether a hook has ended the training, so that `batches` gives no more."""
        return bool(self._driver and self._driver.has_ended)

    def batches(self, dataset: Iterable[Any], epochs: int = 1) -> Iterator[Any]:
        """Yield the batches of so many passes over `dataset`, without those that a resumed run has trained on."""
        if not isinstance(dataset, Iterable) or not isinstance(epochs, int) or epochs < 1:
            raise UsageError("batches takes something to loop over, such as a tf.data.Dataset, and 1 epoch or more.")
        driver = self._driver or self._open(dataset, epochs)
        passes = Passes(dataset) if isinstance(dataset, tf.data.Dataset) else None
        for _ in range(epochs):
            self.epoch += 1
            done, position = driver.began_at
            if self.stopped or (self.epoch <= done and (passes or isinstance(dataset, Sequence | np.ndarray))):
                continue
            source = passes.at(self.epoch) if passes else _drawing_apart(dataset, driver.seed, self.epoch)
            for index, (batch, is_last) in enumerate(self._marking_last(source)):
                if (self.epoch - 1, index) < (done, position):  # it may have a state of its own, which reading moves
                    continue
                if not self._begin_step(driver):
                    break
                self.ends_epoch, self._rows = is_last, _rows_of(batch)
                yield batch

    def log(self, **values: object) -> None:
        """Record numbers for the present step. The history has each epoch's mean, and the last of any `val_` name."""
        numbers = as_numbers(values)
        if self._values is not None:
            self._values |= numbers

    def close(self, error: BaseException | None) -> None:
        """End the stage."""
        driver = self._driver
        if driver is None and error is None:
            raise UsageError("The block of runner.track trained nothing. Take the batches from its `batches`.")
        if driver and error is not None:
            driver.fail(error)
        elif driver:
            self._catch_up(driver)
            driver.finish()
            _require_restored(driver, "the finished run can't be restored")

    def _begin_step(self, driver: Driver) -> bool:
        self._catch_up(driver)
        if not driver.begin_step():
            if driver.status == "paused":
                raise Paused
            return False
        self._values, self.step = {}, driver.context.global_step + 1
        return True

    def _catch_up(self, driver: Driver) -> None:
        """Report the last step. That waits until now, so that its checkpoint has all that followed it in the loop."""
        if self._restored:  # the code between the passes that were skipped has run a second time
            (arrays, state), self._restored = self._restored, None
            driver.trainer.set_state(arrays)
            self._state.load_state_dict(state)
        if self._values is not None:
            values, self._values = self._values, None
            _require_restored(driver, "the checkpoint can't be restored before it")
            driver.trainer.scores |= {name[4:]: each for name, each in values.items() if name.startswith("val_")}
            trained = {name: each for name, each in values.items() if not name.startswith("val_")}
            driver.end_step(trained, self._rows, self.ends_epoch)

    def _marking_last(self, source: Iterable[Any]) -> Iterator[tuple[Any, bool]]:
        batch = _END
        for batch, following in itertools.pairwise(itertools.chain(source, [_END])):
            yield batch, following is _END
        if batch is _END:
            fix = "A generator can be read only once: give a list, a tf.data.Dataset or a class with `__iter__`"
            raise UsageError(f"The dataset has no batch for epoch {self.epoch}. {fix}.")

    def _sorted(self, objects: Mapping[str, object]) -> dict[str, object]:
        """Keep the objects that have variables, and return the others."""
        self._layers = [each for each in objects.values() if isinstance(each, keras.Layer)]
        self._optimizers = [each for each in objects.values() if isinstance(each, keras.Optimizer)]
        self._others: list[object] = [self.seeds.state, global_seed_generator().state]
        rest = {}
        for name, each in objects.items():
            if isinstance(each, keras.Layer | keras.Optimizer):
                continue
            if isinstance(each, tf.random.Generator | keras.random.SeedGenerator):
                self._others.append(each.state)
            elif isinstance(each, tf.Variable | keras.Variable) or hasattr(each, "variables"):
                self._others.append(each)
            elif isinstance(each, (dict, list, *_GENERATORS)) or hasattr(each, "load_state_dict"):
                rest[name] = each
            else:
                kinds = "models, optimizers, metrics, variables, random generators, dicts and lists"
                raise UsageError(f"runner.track can't save {name}, a {type(each).__name__}. It takes {kinds}.")
        return rest

    def _open(self, dataset: Iterable[Any], epochs: int) -> Driver:
        is_validated = self._caller.mentions("val_loss")
        modes = guessed_modes(["loss"])
        metrics = ReportedMetrics(("loss",), ("loss",) * is_validated, modes, (), open_ended=True)
        trainer = DrivenTrainer(self._layers, self._optimizers, self._others, metrics, _inexact_causes(dataset))
        model = trainer.model if isinstance(trainer.model, keras.Model) else None
        training: JsonObject = {"epochs": epochs if epochs > 1 else None, "initial_epoch": 0}
        if not (is_validated or self._slot.sequence.settings.has("hooks") or self._slot.launch.hooks):
            training["monitor"] = self._slot.sequence.settings.get(("training", "monitor")) or NO_MONITOR
        described = same_run.describe_loop(self._layers, self._optimizers, dataset)
        data, steering = prepare_unread(model, is_validated=True), self._caller.describe()
        stage = Stage(model, data, training, self._state, lambda: described, (), steering, driven=trainer)
        driver = self._driver = Driver(stage, self._slot)
        self.step = driver.began_at_step
        if self.step:
            self._restored = driver.trainer.get_state(), self._state.state_dict()
        return driver


def _require_restored(driver: Driver, consequence: str) -> None:
    if driver.trainer.unassigned:
        fix = "Build the models before runner.track, as by calling them once"
        raise UsageError(f"Some variables are made only by a step, so {consequence}. {fix}.")


def as_numbers(values: Mapping[str, object]) -> dict[str, float]:
    """Return the values as floats, or refuse one that is no single number."""
    numbers = {}
    for name, value in values.items():
        if isinstance(value, tf.Tensor) and not hasattr(value, "numpy"):
            raise UsageError(f"log was called inside a tf.function. Return {name} from it, and log it outside.")
        number = as_number(value)
        if number is None:
            raise UsageError(f"log takes single numbers, but {name} is {value!r:.60}.")
        numbers[name] = number
    return numbers


class _PythonState(Hook):
    """Has the global random generators, and the tracked objects without variables, in the checkpoints."""

    def __init__(self, objects: Mapping[str, Any]) -> None:
        self._objects: dict[str, Any] = dict(zip((" random", " numpy"), generators.GLOBAL_GENERATORS, strict=True))
        self._objects |= objects

    def state_dict(self) -> JsonObject:
        return {name: _state_of(each) for name, each in self._objects.items()}

    def load_state_dict(self, state: JsonObject) -> None:
        for name, each in self._objects.items():
            if name not in state:
                raise UsageError(f"The run began without {name}. {same_run.ADVICE}")
            saved = state[name]
            if isinstance(each, random.Random):
                each.setstate((saved[0], tuple(np.asarray(saved[1]).tolist()), saved[2]))
            elif isinstance(each, _GENERATORS):
                generators.set_state(each, saved)
            elif isinstance(each, dict | list):
                each.clear()
                each.update(saved) if isinstance(each, dict) else each.extend(saved)
            else:
                each.load_state_dict(saved)


def _state_of(value: Any) -> object:
    if isinstance(value, random.Random):
        version, words, spare = value.getstate()
        return version, np.array(words, np.uint32), spare
    if isinstance(value, _GENERATORS):
        return generators.get_state(value)
    plain = value if isinstance(value, dict | list) else value.state_dict()
    return keras.tree.map_structure(lambda each: np.array(each) if hasattr(each, "dtype") else each, plain)


def _drawing_apart(dataset: Iterable[Any], seed: int, epoch: int) -> Iterator[Any]:
    """Read a pass with global generators of its own, so that what it draws doesn't depend on what the steps draw."""
    if isinstance(dataset, Sequence | np.ndarray):
        yield from dataset
        return
    every = generators.GLOBAL_GENERATORS
    with generators.restoring():
        generators.reseed(every, seed, epoch)
        batches, states = iter(dataset), list(map(generators.get_state, every))
    while True:
        with generators.restoring():
            for generator, state in zip(every, states, strict=True):
                generators.set_state(generator, state)
            batch, states = next(batches, _END), list(map(generators.get_state, every))
        if batch is _END:
            return
        yield batch


def _inexact_causes(dataset: object) -> list[str]:
    if not isinstance(dataset, tf.data.Dataset):
        return []
    causes = {
        "a shuffle without a seed": (0, 0) in map(datasets.shuffle_seeds, shuffles_of(dataset)),
        "a stage with deterministic=False": any(map(datasets.is_unordered, datasets.pipeline_stages(dataset))),
    }
    return [f"The dataset has {cause}." for cause, holds in causes.items() if holds]


def _rows_of(batch: object) -> int:
    shape: Sequence[int] = getattr(next(iter(keras.tree.flatten(batch)), None), "shape", ())
    return int(shape[0] or 1) if len(shape) else 1
