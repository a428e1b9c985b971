"""Making a run's hooks from its config, and checking them against the metrics that it will have."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from runner.config.schema import HookChoice
from runner.errors import KeyPath, UsageError, bad_setting, suggest
from runner.hooks.base import Hook
from runner.hooks.context import MetricNames
from runner.hooks.proxies import PeriodicHook, layers_of

Hooks = dict[str, Hook]
STEP_VALUES = ("step", "rows", "weight", "learning_rate")  # in `values` beside the metrics
FROM_PYTHON = "python:"


def make_hooks(choices: Mapping[str, HookChoice], extra: Sequence[Hook] = ()) -> Hooks:
    hooks = {label: _make(label, choice) for label, choice in choices.items()}
    for hook in extra:
        if not isinstance(hook, Hook):
            raise UsageError(f"`hooks` takes instances of runner.Hook, not {hook!r}.")
        kind = FROM_PYTHON + type(layers_of(hook)[-1]).__name__
        hooks[f"{kind}#{1 + sum(label.startswith(f'{kind}#') for label in hooks)}"] = hook
    return hooks


def check_hooks(hooks: Hooks, names: MetricNames, fetchable: Sequence[str]) -> set[str]:
    """Returns all that the hooks fetch."""
    fetched: set[str] = set()
    for label, hook in hooks.items():
        with _refusing(("hooks", label)):
            hook.check(names)
            for name in fetches_of(hook):
                if name not in (*fetchable, *STEP_VALUES):
                    raise ValueError(f"a training step of this model has no value {name!r}. {suggest(name, fetchable)}")
        fetched.update(fetches_of(hook))
    return fetched


def fill_in_defaults(choices: Mapping[str, HookChoice], hooks: Hooks) -> None:
    """A built-in hook settles some defaults itself, such as lr_decay its factor."""
    for label, choice in choices.items():
        for name, value in choice.parameters.items():
            if value is None and choice.component.built_in:
                choice.parameters[name] = getattr(hooks[label], name)


def fetches_of(hook: Hook) -> Sequence[str]:
    return [hook.fetches] if isinstance(hook.fetches, str) else hook.fetches


def is_users(hook: Hook) -> bool:
    """Whether calling the hook may run code that isn't ours."""
    modules = [type(layer).__module__ for layer in layers_of(hook)]
    return any(not module.startswith("runner.") or module == "runner.hooks.callbacks" for module in modules)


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
