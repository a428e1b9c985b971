"""The TensorFlow side of training: losses, metrics, the compiled steps and the variables."""
