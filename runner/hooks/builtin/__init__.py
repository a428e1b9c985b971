"""The built-in hooks. Importing the package registers them."""

from runner.hooks.builtin import checkpoint, lr_decay, mlflow, profile, stopping, tensorboard, unfreeze

__all__ = ["checkpoint", "lr_decay", "mlflow", "profile", "stopping", "tensorboard", "unfreeze"]
