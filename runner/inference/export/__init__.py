"""Writing a trained model as a file that runs without this package. Each format has a module."""

from pathlib import Path

import tensorflow as tf

from runner.aliases import Note, Tensor
from runner.inference.export import keras_file, saved_model
from runner.inference.export.check import check_preprocessing
from runner.inference.trained import Trained
from runner.rundir.atomic import replacing


def export(trained: Trained, output: Path, warn: Note) -> dict[str, str]:
    """Write the model in the format that the name asks for, and return a description of each of its inputs."""
    check_preprocessing(trained.preprocessor, trained.spec, warn)
    write = keras_file.write if output.suffix == ".keras" else saved_model.write
    with replacing(output) as partial:
        inputs = write(trained, partial)
    return {name: _describe(each) for name, each in (inputs if isinstance(inputs, dict) else {"x": inputs}).items()}


def _describe(tensor: Tensor) -> str:
    sizes = ["any" if size is None else str(size) for size in tuple(tensor.shape)[1:]]
    return f"{tf.as_dtype(tensor.dtype).name} [{', '.join(['rows', *sizes])}]"
