"""From typed columns to a model's inputs, for tables and series alike.

Each kind of column is a `ColumnEncoder` (see `base`) in a module of its own: `number`, `category`, `date` and `text`.
`selection` chooses one for each column, `encoding` joins them, `export` makes layers of them, and `schema` is what a
run stores.
"""
