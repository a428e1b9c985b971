"""The folder of a run: lock, atomic writes, checkpoints, the metrics log, statistics and provenance."""
