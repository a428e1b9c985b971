"""Making optimizers, and changing what they do for some of the weights."""
