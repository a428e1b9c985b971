"""The built-in hooks. Importing the package registers them."""

from runner.hooks.builtin import checkpoint, mlflow, notify, profile, rules, tensorboard, unfreeze

__all__ = ["checkpoint", "mlflow", "notify", "profile", "rules", "tensorboard", "unfreeze"]
