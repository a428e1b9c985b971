"""The processes that run a sweep's trials."""
