"""A TensorFlow SavedModel, with one endpoint from raw values to predictions."""

from pathlib import Path

import keras
import tensorflow as tf

from runner.errors import UsageError
from runner.inference.export.formats.base import Format, Inputs, Runtime, tensorflow_constant
from runner.inference.export.servable import Servable


class SavedModel(Format):
    """A folder that TensorFlow and TensorFlow Serving load."""

    name, suffix, runtime = "a SavedModel", "", "TensorFlow"
    is_served = True

    def require_suitable(self, servable: Servable) -> None:
        if refusal := servable.needs.saved_model_refusal:
            raise UsageError(refusal)

    def write(self, servable: Servable, path: Path) -> None:
        archive = self.archive(servable)
        archive.add_endpoint("serve", self.function(servable), [self.serving_inputs(servable).signature])
        archive.write_out(str(path), verbose=False)

    def load(self, servable: Servable, path: Path) -> Runtime:
        model = tf.saved_model.load(str(path))
        return lambda inputs: model.signatures["serving_default"](**tf.nest.map_structure(tf.constant, inputs))

    def usage(self, servable: Servable, inputs: Inputs, path: Path) -> str:
        return (
            f"import tensorflow as tf\n{servable.needs.saved_model_imports}\n"
            f"model = tf.saved_model.load({str(path)!r})\n"
            f"{inputs.as_code(tensorflow_constant)}\n"
            "print(model.signatures['serving_default'](**inputs))"
        )

    def way_out(self, culprit: keras.Layer | None) -> str:
        return (
            "Write it with Keras's or TensorFlow's own operations, and without Python functions that run at each call."
        )
