"""From a file or a data frame to typed columns, read as people write them.

`files` gets the cells out of a file as a `RawTable`, `cells` parses numbers, dates, categories and text, and `columns`
decides which of these each column holds. Polars is imported only by the modules that need it, so `settings` is quick.
"""
