"""The TensorFlow side of training. `builder` makes an `Engine`, which runs compiled steps and holds the variables."""
