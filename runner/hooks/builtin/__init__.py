"""The built-in hooks, a file each. Importing the package registers them."""

from runner.hooks.builtin import (
    checkpoint,
    early_stopping,
    lr_decay,
    mlflow,
    profile,
    recover_divergence,
    stop_at_target,
    tensorboard,
    time_limit,
    unfreeze,
)

__all__ = [
    "checkpoint",
    "early_stopping",
    "lr_decay",
    "mlflow",
    "profile",
    "recover_divergence",
    "stop_at_target",
    "tensorboard",
    "time_limit",
    "unfreeze",
]
