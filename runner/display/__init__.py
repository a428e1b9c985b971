"""What users see: progress while training, results in the terminal, plots and HTML reports."""
