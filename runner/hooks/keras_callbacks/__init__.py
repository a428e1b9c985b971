"""Keras callbacks in a run: one hook calls them all as `fit` would, and checkpoints their attributes."""
