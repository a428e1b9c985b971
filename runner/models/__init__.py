"""The built-in architectures. Importing the package registers them.

Each imports Keras only when called, so that its settings can be checked before TensorFlow loads.
"""

from runner.models import cnn, forecaster, language, mlp, pretrained, resnet, script, sequential, tabular

__all__ = ["cnn", "forecaster", "language", "mlp", "pretrained", "resnet", "script", "sequential", "tabular"]
