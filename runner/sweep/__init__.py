"""Searching for settings: sweeps, and the learning-rate finder.

`start` starts or joins a sweep. Its `coordinator` takes trials from the `study`, and submits them as jobs.
"""
