"""All code that depends on private parts of Keras or TensorFlow."""
