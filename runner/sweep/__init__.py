"""All that takes several runs: sweeps, folds, and the learning-rate finder.

`runs` starts or resumes a run, with or without `folds`. `start` starts or joins a sweep: its `coordinator` takes trials
from the `study`, and submits them to an `executor`, whose workers load TensorFlow once and run `tasks` and `checks`.
"""
