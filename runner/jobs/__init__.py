"""Running tasks that need TensorFlow: in this process, in a pool of worker processes, or on a Ray cluster."""
