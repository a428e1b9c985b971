"""A .tflite file, for LiteRT on phones and small devices."""

import re
import tempfile
import warnings
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf

from runner.aliases import Array
from runner.data.spec import UNNAMED, named
from runner.errors import UsageError
from runner.inference.export.formats.base import ExportError, Format, Inputs, Runtime, numpy_constant
from runner.inference.export.servable import Results, Servable
from runner.internals.layers import all_layers
from runner.internals.tensorflow import without_native_output


class LiteRt(Format):
    """A model in LiteRT's built-in operations alone, so that it needs no part of TensorFlow."""

    name, suffix, runtime = "a .tflite file", ".tflite", "LiteRT"
    needs_float32 = True

    def require_suitable(self, servable: Servable) -> None:
        if servable.column_names:
            other = "a SavedModel" if servable.predictor.spec.text_inputs else "NAME.onnx"
            raise UsageError(f"A .tflite file is for images and arrays, and this run takes columns. Export {other}.")

    def inputs(self, servable: Servable) -> Inputs:
        """Give a recurrent model one row at a time, since LiteRT's loops need fixed sizes."""
        inputs = super().inputs(servable)
        if not any(isinstance(layer, keras.layers.RNN) for layer in all_layers(servable.model)):
            return inputs
        specs = {name: tf.TensorSpec([1, *each.shape[1:]], each.dtype, name) for name, each in inputs.specs.items()}
        return Inputs(specs, inputs.examples)

    def write(self, servable: Servable, path: Path) -> None:
        specs, function = self.inputs(servable).specs, self.function(servable)
        is_single = UNNAMED in named(self.serving_inputs(servable).signature)
        archive = self.archive(servable)
        archive.add_endpoint("serve", lambda raw: function(raw["x"] if is_single else raw), [specs])
        try:
            with tempfile.TemporaryDirectory(dir=path.parent) as folder, without_native_output():
                archive.write_out(folder, verbose=False)
                content = tf.lite.TFLiteConverter.from_saved_model(folder, ["serving_default"]).convert()
        except Exception as error:
            if operations := dict.fromkeys(re.findall(r"'tf\.(\w+)' op", str(error))):
                raise ExportError(f"LiteRT has no operation {', '.join(operations)}") from error
            raise
        path.write_bytes(content)

    def load(self, servable: Servable, path: Path) -> Runtime:
        with warnings.catch_warnings(), without_native_output():
            warnings.simplefilter("ignore")  # that the interpreter is also published on its own
            serve = tf.lite.Interpreter(model_content=path.read_bytes()).get_signature_runner()
        rows = next(iter(self.inputs(servable).specs.values())).shape[0]

        def run(inputs: dict[str, Array]) -> Results:
            count = len(next(iter(inputs.values())))
            batches = [slice(start, start + (rows or count)) for start in range(0, count, rows or count)]
            with without_native_output():
                results = [serve(**{name: x[batch] for name, x in inputs.items()}) for batch in batches]
            return {name: np.concatenate([each[name] for each in results]) for name in results[0]}

        return run

    def usage(self, servable: Servable, inputs: Inputs, path: Path) -> str:
        return (
            "import numpy as np\n"
            "import tensorflow as tf  # or: from ai_edge_litert.interpreter import Interpreter\n\n"
            f"serve = tf.lite.Interpreter({str(path)!r}).get_signature_runner()\n"
            f"{inputs.as_code(numpy_constant)}\n"
            "print(serve(**inputs))"
        )
