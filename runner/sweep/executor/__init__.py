"""Where tasks run: `base` has the interface, `pool` runs them in further processes, and `inline` in this one."""
