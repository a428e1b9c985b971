"""Data sources, splits and batching. Importing the package registers the built-in sources."""

from runner.data import arrays, benchmark_images, digits

__all__ = ["arrays", "benchmark_images", "digits"]
