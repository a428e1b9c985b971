"""Calling a run's hooks, and saving and restoring their states."""

import ctypes
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

import numpy as np

from runner.aliases import Array, JsonObject, Note
from runner.errors import IgnoredChangeError, RunnerError
from runner.hooks.base import Gauge, Hook
from runner.hooks.builtin.tensorboard import TensorBoard
from runner.hooks.proxies import layers_of
from runner.hooks.tracker import Tracker
from runner.rundir.media import MediaStore
from runner.rundir.run_record import FROM_PYTHON
from runner.rundir.tensor_file import Arrays
from runner.training.hooks.context import HookContext, MediaLog
from runner.training.hooks.setup import CALLBACKS_LABEL, Hooks, fetches_of, of_kind, runs_user_code
from runner.training.run_log import RunLog
from runner.training.setup import Experiment
from runner.training.state import TrainState

Kind = TypeVar("Kind", bound=Hook)
_GROUP = "hook-arrays"  # of a checkpoint's arrays
_TWISTER_BYTES = 4 * 625  # its key and its position
_ARRAY = "__array__"  # the one key of a mapping that stands for an array


class HookRunner:
    """Calls a method on all the hooks that override it, in the config's order, each with the run's context."""

    def __init__(self, state: TrainState, experiment: Experiment, log: RunLog) -> None:
        self._state, self._log = state, log
        self._hooks, self._engine, self._clock = experiment.hooks, experiment.engine, experiment.clock
        self._trackers = of_kind(self._hooks, Tracker)  # type: ignore[type-abstract]
        self.media = MediaLog(MediaStore(log.folder), self._trackers.values())
        self.context = HookContext(state, experiment, log, self.media)
        self._with_user_code = {label for label, hook in self._hooks.items() if runs_user_code(hook)}
        self._engine.model.stop_training = False
        self._by_method: dict[str, Hooks] = {}
        log.listeners.append(lambda kind, record: self.call("after_record", kind, record))

    @property
    def run_user_code(self) -> bool:
        """Whether any hook runs code that isn't this package's, and so may change the model's variables."""
        return bool(self._with_user_code)

    def overriding(self, method: str) -> Hooks:
        """Return the hooks for which calling this method does anything."""
        if method not in self._by_method:
            # Trackers close last, so that they get what other hooks log at the end.
            labels = sorted(self._hooks, key=lambda label: method == "after_train" and label in self._trackers)
            self._by_method[method] = {label: self._hooks[label] for label in labels if self._hooks[label].uses(method)}
        return self._by_method[method]

    def find(self, kind: type[Kind]) -> Kind | None:
        """Return the first hook of a class, also from inside a proxy."""
        return next(iter(of_kind(self._hooks, kind).values()), None)

    def call(self, method: str, *arguments: object, where: Callable[[Hook], bool] = lambda hook: True) -> None:
        """Call `method(context, *arguments)` on each hook that `where` accepts."""
        for label, hook in self.overriding(method).items():
            if where(hook):
                with self._acting_as(label, is_light=label == CALLBACKS_LABEL and method.endswith("_step")):
                    getattr(hook, method)(self.context, *arguments)

    def deliver_observations(self, where: Callable[[Hook], bool] = lambda hook: True) -> None:
        """Hand the values of the steps since the last delivery to the hooks that observe them."""
        if values := self._state.observations.take():
            self.call("observe", values, where=where)

    def write_usage(self, step: int, values: Mapping[str, float]) -> None:
        """Give a sample of the machine's use to TensorBoard. Other trackers keep to what a resume repeats."""
        for board in of_kind(self._hooks, TensorBoard).values():
            board.write_scalars(step, {f"machine/{name}": value for name, value in values.items()})

    def step_cadences(self) -> list[int]:
        """Return the periods of the hooks that are triggered every so many steps."""
        return [hook.cadence.every for hook in self.overriding("trigger").values() if hook.cadence.unit == "steps"]

    def gauges(self) -> list[Gauge]:
        """Return what the hooks want shown in the live panel."""
        return [gauge for hook in self.overriding("gauge").values() if (gauge := hook.gauge(self.context))]

    def get_state(self) -> tuple[dict[str, JsonObject], Arrays]:
        """Return each hook's state with its class and fetches as JSON data, and the arrays that the states refer to."""
        saved, arrays = {}, list[Array]()
        for label, hook in self._hooks.items():
            state = pack(hook.state_dict(), arrays, label, self._log.warn_inexact)
            saved[label] = _identity(hook) | {"state": state}
        return saved, {_GROUP: arrays} if arrays else {}

    def set_state(self, saved: dict[str, JsonObject], arrays: Arrays) -> None:
        """Give the hooks their states back. One that is new, or of another class now, starts afresh."""
        unchanged = []
        for label, hook in self._hooks.items():
            identity = _identity(hook)
            if label in saved and saved[label]["kind"] == identity["kind"]:
                with self._acting_as(label):
                    hook.load_state_dict(unpack(saved[label]["state"], arrays.get(_GROUP, [])))
                if saved[label]["fetches"] == identity["fetches"]:
                    unchanged.append(hook)
        for label in saved:
            if label.startswith(FROM_PYTHON) and label not in self._hooks:
                self._log.warn_inexact(
                    f"The run had the hook {saved[label]['kind']}. Pass it to runner.resume in `hooks`."
                )
        if not len(unchanged) == len(self._hooks) == len(saved):  # the steps to come may have other values
            self.deliver_observations(where=lambda hook: any(hook is each for each in unchanged))

    @contextmanager
    def _acting_as(self, label: str, is_light: bool = False) -> Iterator[None]:
        """A light call, as to Keras's callbacks for each batch, leaves the model to the hook just as `fit` does."""
        before, self._state.acting_hook = self._state.acting_hook, label
        try:
            with self._clock.spending("hooks"):
                if label in self._with_user_code:
                    with self._checking_user_code(label, is_light):
                        yield
                else:
                    yield
        finally:
            self._state.acting_hook = before

    @contextmanager
    def _checking_user_code(self, label: str, is_light: bool) -> Iterator[None]:
        """Undo what merely calling the model changes, and report what a resume would lose."""
        generators = _global_generators()
        try:
            with nullcontext() if is_light else self._engine.lending_model(f"The hook {label}"):
                yield
        except IgnoredChangeError as error:
            if label != CALLBACKS_LABEL or self.context.config["model"]["name"] != "script":
                raise
            self._log.reporter.warn(f"As under Keras's fit, this has no effect on the present call: {error}")
        if getattr(self._engine.model, "stop_training", False):  # as a Keras callback would ask for it
            self.context.request_stop(f"the hook {label} set model.stop_training")
        if _global_generators() != generators:
            self._log.warn_inexact(
                f"The hook {label} draws from the global generator of `random` or NumPy, whose state isn't saved. "
                "Use np.random.default_rng(context.global_step)."
            )


def _identity(hook: Hook) -> JsonObject:
    return {"kind": type(layers_of(hook)[-1]).__name__, "fetches": sorted(fetches_of(hook))}


def _global_generators() -> tuple[object, ...]:
    """Return what changes with any draw. NumPy's `get_state` takes as long as a small step, so its bytes are read."""
    bits = np.random.get_bit_generator()  # type: ignore[attr-defined]
    if not isinstance(bits, np.random.MT19937):
        return random.getstate(), repr(bits.state)
    return random.getstate(), ctypes.string_at(bits.ctypes.state_address, _TWISTER_BYTES)


def pack(value: object, arrays: list[Array], label: str, warn_inexact: Note) -> object:
    """Return a copy that JSON gives back unchanged, with its arrays moved to `arrays`.

    Anything else is an error now, rather than a different run after a resume.
    """
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        arrays.append(value.astype(value.dtype.newbyteorder("="), order="C"))  # a copy, since it is written later
        return {_ARRAY: len(arrays) - 1}
    if isinstance(value, np.generic):
        if isinstance(value, np.float32 | np.float16):
            warn_inexact(f"The hook {label} keeps a {value.dtype} in its state. Convert it with float().")
        return value.item()
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, list | tuple):
        return [pack(item, arrays, label, warn_inexact) for item in value]
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: pack(item, arrays, label, warn_inexact) for key, item in value.items()}
    found = "a dict whose keys aren't all text" if isinstance(value, dict) else f"a {type(value).__name__}"
    raise RunnerError(
        f"The state_dict of the hook {label} must be plain JSON data or arrays of numbers, but it holds {found}."
    )


def unpack(value: object, arrays: Sequence[Array]) -> Any:
    """Undo `pack`."""
    if isinstance(value, dict):
        if list(value) == [_ARRAY]:
            return np.array(arrays[value[_ARRAY]])
        return {key: unpack(item, arrays) for key, item in value.items()}
    return [unpack(item, arrays) for item in value] if isinstance(value, list) else value
