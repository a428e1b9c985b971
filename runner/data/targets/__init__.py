"""Targets: their task, and their labels in the form that the losses take."""
