"""A copy of a run's folder at a URL: keeping it up to date, and fetching it."""
