"""The built-in hooks. Importing the package registers them."""

from runner.hooks.builtin import checkpoint, mlflow, profile, rules, tensorboard, unfreeze

__all__ = ["checkpoint", "mlflow", "profile", "rules", "tensorboard", "unfreeze"]
