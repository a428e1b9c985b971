"""The training and evaluation steps, and tracing them into graphs."""
