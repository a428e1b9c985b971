"""Writing a trained model as a file that runs without this package."""
