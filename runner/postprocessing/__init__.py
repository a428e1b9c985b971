"""What is fitted to a trained model's predictions for held-out rows: calibration, thresholds and intervals."""
