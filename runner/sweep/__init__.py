"""Sweeps, and the learning-rate finder.

`sweep` starts or joins a sweep. Its `coordinator` takes trials from the `study`, and hands their runs to `workers`:
processes that load TensorFlow once, and execute what is in `tasks` and `checks`.
"""
