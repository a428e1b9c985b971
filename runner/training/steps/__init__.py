"""Running the training steps, and finding out why one has diverged."""
