"""The members of a blend that are fitted in one go, and the choice of the weights. Fitting needs no TensorFlow."""
