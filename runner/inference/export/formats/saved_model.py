"""A TensorFlow SavedModel, with one endpoint from raw values to predictions."""

from pathlib import Path

import keras
import tensorflow as tf

from runner.compat.layers import all_layers
from runner.errors import UsageError
from runner.inference.export.formats.base import Format, Inputs, Runtime, tensorflow_constant
from runner.inference.export.subject import Subject


class SavedModel(Format):
    """A folder that TensorFlow and TensorFlow Serving load."""

    name, suffix, runtime = "a SavedModel", "", "TensorFlow"
    is_served = True

    def require_suitable(self, subject: Subject) -> None:
        if any(getattr(layer, "runs_python", False) for layer in all_layers(subject.model)):
            cause = "A SavedModel can't hold the model's own tokenizer, and another would split some texts otherwise"
            raise UsageError(f"{cause}. Export NAME.keras, or train with model.tokenizer=keras_hub.")

    def write(self, subject: Subject, path: Path) -> None:
        archive = self.archive(subject)
        archive.add_endpoint("serve", self.function(subject), [self.front(subject).signature])
        archive.write_out(str(path), verbose=False)

    def load(self, subject: Subject, path: Path) -> Runtime:
        model = tf.saved_model.load(str(path))
        return lambda inputs: model.signatures["serving_default"](**tf.nest.map_structure(tf.constant, inputs))

    def usage(self, subject: Subject, inputs: Inputs, path: Path) -> str:
        has_tokenizer = subject.uses_keras_hub and subject.trained.spec.text_inputs
        imports = "import tensorflow as tf\n" + ("import tensorflow_text\n" if has_tokenizer else "")
        return (
            f"{imports}\n"
            f"model = tf.saved_model.load({str(path)!r})\n"
            f"{inputs.as_code(tensorflow_constant)}\n"
            "print(model.signatures['serving_default'](**inputs))"
        )

    def way_out(self, culprit: keras.Layer | None) -> str:
        return (
            "Write it with Keras's or TensorFlow's own operations, and without Python functions that run at each call."
        )
