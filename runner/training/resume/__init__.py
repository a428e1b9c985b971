"""Continuing a run where it stands, or as a fork in another folder."""
