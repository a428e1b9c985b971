"""Turning a data source into checked splits, and describing them to the model."""
