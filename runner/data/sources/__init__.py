"""The built-in data sources, a file or a folder each. Importing the package registers them."""

from runner.data.sources import arrays, chat, digits, images, script, series, table

__all__ = ["arrays", "chat", "digits", "images", "script", "series", "table"]
