"""What users see: the live view, plain lines, summaries and curves."""
