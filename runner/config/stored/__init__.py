"""Configs as runs and sweeps keep them, to be read again later, also by a later release."""
