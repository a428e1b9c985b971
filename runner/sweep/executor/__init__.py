"""Where tasks run: the interface in `base`, and in `pool` its implementation with processes on this machine."""
