"""Cross-validation: a folder with an ordinary run for each fold, which acts as one run.

`start` checks, makes and reopens the folder. Its `coordinator` submits the `tasks` to an executor.
"""

from runner.sweep.folds.start import resume, train

__all__ = ["resume", "train"]
