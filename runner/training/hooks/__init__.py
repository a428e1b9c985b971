"""Training's side of hooks: making them, calling them, and the context that they are given."""
