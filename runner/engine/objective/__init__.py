"""Losses and metrics: reading them from the config, and computing them on a batch."""
