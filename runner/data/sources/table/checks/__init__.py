"""Signs that a score will mislead, or that new rows don't suit a model. Each gives warnings, never an error."""
