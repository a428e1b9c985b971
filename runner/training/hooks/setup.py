"""Making a run's hooks from its config, and checking them against the metrics that it will have."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TypeVar

from runner.config.schema import HookChoice
from runner.errors import KeyPath, UsageError, bad_setting, suggest
from runner.hooks.base import Hook
from runner.hooks.context import MetricNames
from runner.hooks.proxies import PeriodicHook, as_names, layers_of
from runner.rundir.run_record import FROM_PYTHON

Hooks = dict[str, Hook]
Kind = TypeVar("Kind", bound=Hook)
STEP_VALUES = ("step", "rows", "weight", "learning_rate")  # in `values` beside the metrics
CALLBACKS_LABEL = "keras.callbacks"  # of the hook that calls them all


def make_hooks(choices: Mapping[str, HookChoice], extra: Sequence[Hook] = ()) -> Hooks:
    """Return the config's hooks and then those given from Python, each under a label of its own."""
    hooks = {label: _make(label, choice) for label, choice in choices.items()}
    for hook in extra:
        if not isinstance(hook, Hook):
            raise UsageError(f"`hooks` takes instances of runner.Hook, not {hook!r}.")
        kind = FROM_PYTHON + type(layers_of(hook)[-1]).__name__
        hooks[f"{kind}#{1 + sum(label.startswith(f'{kind}#') for label in hooks)}"] = hook
    return hooks


def check_hooks(hooks: Hooks, names: MetricNames, fetchable: Sequence[str]) -> set[str]:
    """Let each hook check its settings against the run's metrics, and return all the values that they fetch."""
    fetched: set[str] = set()
    for label, hook in hooks.items():
        with _refusing(("callbacks",) if label == CALLBACKS_LABEL else ("hooks", label)):
            hook.check(names)
            for name in fetches_of(hook):
                if name not in (*fetchable, *STEP_VALUES):
                    raise ValueError(f"a training step of this model has no value {name!r}. {suggest(name, fetchable)}")
        fetched.update(fetches_of(hook))
    return fetched


def fetches_of(hook: Hook) -> Sequence[str]:
    """Return the names that a hook fetches, also where it gives one name alone."""
    return as_names(hook.fetches)


def of_kind(hooks: Hooks, kind: type[Kind]) -> dict[str, Kind]:
    """Return the hooks of a class by label, also from inside proxies."""
    return {label: layer for label, hook in hooks.items() for layer in layers_of(hook) if isinstance(layer, kind)}


def runs_user_code(hook: Hook) -> bool:
    """Whether calling the hook may run code that isn't this package's."""
    return any(not type(layer).__module__.startswith("runner.") or layer.calls_user_code for layer in layers_of(hook))


def _make(label: str, choice: HookChoice) -> Hook:
    with _refusing(("hooks", label)):
        hook = choice.component.target(**choice.parameters)
        if not isinstance(hook, Hook):
            raise ValueError(f"{choice.component.name} must be, or return, a runner.Hook, not {type(hook)}.")
        if choice.cadence.every_steps or choice.cadence.every_epochs:
            return PeriodicHook(hook, choice.cadence.every_steps, choice.cadence.every_epochs)
        return hook


@contextmanager
def _refusing(path: KeyPath) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise bad_setting(path, str(error)) from error
