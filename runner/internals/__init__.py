"""All code that depends on private parts of Keras, TensorFlow or another library, or that patches them.

This is why pyproject.toml gives them upper bounds. Each piece has a test in tests/internals that fails when the
piece has no effect, and ruff refuses private names in the rest of the package.
"""
