"""Results as text for a terminal: summaries, rankings and curves."""
