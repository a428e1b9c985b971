"""Data sources, splits and batching. Importing the package registers the built-in sources."""

from runner.data import arrays, benchmark_images, digits, image_folder, table

__all__ = ["arrays", "benchmark_images", "digits", "image_folder", "table"]
