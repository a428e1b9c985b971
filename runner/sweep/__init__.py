"""Sweeps, and the learning-rate finder.

`start` starts or joins a sweep. Its `coordinator` takes trials from the `study`, and submits their runs to an
`executor`, whose workers load TensorFlow once and then run what is in `tasks` and `checks`.
"""
