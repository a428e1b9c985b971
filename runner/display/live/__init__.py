"""What is shown while a run or a sweep trains."""
