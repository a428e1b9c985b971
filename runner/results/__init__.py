"""Summaries and comparisons, read from the folders of runs and sweeps without TensorFlow."""
