"""Getting a run to MLflow without depending on it.

Training only appends to the run's `outbox`. The `sender`, a process of its own, takes that to the tracker, so a slow
or absent one costs no step, and MLflow's imports, threads and random numbers stay out of the run.
"""
