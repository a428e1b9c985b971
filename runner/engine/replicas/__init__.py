"""StatefulMetric a step on several devices."""
