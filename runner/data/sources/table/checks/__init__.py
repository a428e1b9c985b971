"""Finding what would make a score mislead, and new rows that don't suit a model."""
