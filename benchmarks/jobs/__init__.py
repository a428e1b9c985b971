"""The jobs of quality.py, a module for each kind of data."""
