"""Where and how a step runs: its device, its compilation, its global settings, and what it needs or lacks."""
