"""Learning rates: the schedules, and the rate of each optimizer at each step."""
