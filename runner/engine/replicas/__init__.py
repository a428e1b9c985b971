"""Running a step on several devices."""
