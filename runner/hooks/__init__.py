"""Hooks: the base class, the proxies, and a file for each kind. Importing the package registers the built-in ones."""

from runner.hooks import (
    checkpoint,
    early_stopping,
    lr_decay,
    recover_divergence,
    stop_at_target,
    tensorboard,
    time_limit,
)

__all__ = [
    "checkpoint",
    "early_stopping",
    "lr_decay",
    "recover_divergence",
    "stop_at_target",
    "tensorboard",
    "time_limit",
]
