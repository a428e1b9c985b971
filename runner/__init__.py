"""An experiment runner for TensorFlow and Keras, with bit-identical resume.

The names are loaded on first use, so importing the package is instant and doesn't load TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING, Any

from runner.version import __version__

if TYPE_CHECKING:
    from runner.api import Run, load_run, resume, train
    from runner.data.columns.base import ColumnEncoder
    from runner.data.preprocessor import NewData, Preprocessor, ReadRequest
    from runner.data.recipe import InitRequest, Recipe
    from runner.data.spec import Data, DataSpec, LoadContext
    from runner.drop_in import fit, log, track
    from runner.errors import ConfigError, DataError, RunnerError
    from runner.estimators import TabularClassifier, TabularRegressor
    from runner.hooks.base import Cadence, Gauge, Hook
    from runner.hooks.builtin.profile import Profile
    from runner.hooks.builtin.unfreeze import Unfreeze
    from runner.hooks.callbacks import CallbackHook, LastMetricHook, MetricHook
    from runner.hooks.context import Context, MetricNames
    from runner.hooks.proxies import PeriodicHook, ProxyHook
    from runner.hooks.tracker import Tracker
    from runner.models.front import mark_front
    from runner.plugins.registry import (
        register_callback,
        register_column,
        register_data,
        register_hook,
        register_loss,
        register_metric,
        register_model,
        register_optimizer,
        register_recipe,
        register_schedule,
    )
    from runner.rundir.training_stats import TrainingStats

_HOMES = {
    "api": ("Run", "load_run", "resume", "train"),
    "plugins.registry": (
        "register_callback",
        "register_column",
        "register_data",
        "register_hook",
        "register_loss",
        "register_metric",
        "register_model",
        "register_optimizer",
        "register_recipe",
        "register_schedule",
    ),
    "data.columns.base": ("ColumnEncoder",),
    "data.recipe": ("InitRequest", "Recipe"),
    "data.preprocessor": ("NewData", "Preprocessor", "ReadRequest"),
    "data.spec": ("Data", "DataSpec", "LoadContext"),
    "errors": ("ConfigError", "DataError", "RunnerError"),
    "hooks.base": ("Cadence", "Gauge", "Hook"),
    "hooks.builtin.profile": ("Profile",),
    "hooks.builtin.unfreeze": ("Unfreeze",),
    "hooks.callbacks": ("CallbackHook", "LastMetricHook", "MetricHook"),
    "hooks.context": ("Context", "MetricNames"),
    "hooks.proxies": ("PeriodicHook", "ProxyHook"),
    "hooks.tracker": ("Tracker",),
    "models.front": ("mark_front",),
    "rundir.training_stats": ("TrainingStats",),
    "estimators": ("TabularClassifier", "TabularRegressor"),
    "drop_in": ("fit", "log", "track"),
}

__all__ = [
    "Cadence", "CallbackHook", "ColumnEncoder", "ConfigError", "Context", "Data", "DataError", "DataSpec", "Gauge",
    "Hook", "InitRequest", "LastMetricHook", "LoadContext", "MetricHook", "MetricNames", "NewData", "PeriodicHook",
    "Preprocessor", "Profile", "ProxyHook", "ReadRequest", "Recipe", "Run", "RunnerError", "TabularClassifier",
    "TabularRegressor", "Tracker", "TrainingStats",
    "Unfreeze", "__version__", "fit", "load_run", "log", "mark_front", "register_callback", "register_column",
    "register_data", "register_hook", "register_loss", "register_metric", "register_model", "register_optimizer",
    "register_recipe", "register_schedule", "resume", "track", "train",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"runner.{module}"), name)
    raise AttributeError(f"module 'runner' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
