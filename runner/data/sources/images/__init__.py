"""Image sources: folders of pictures, and the standard data sets."""

from runner.data.sources.images import datasets, folder

__all__ = ["datasets", "folder"]
