"""An .onnx file, which ONNX Runtime runs with no other library."""

import json
from pathlib import Path

import tensorflow as tf

from runner.aliases import Array
from runner.data.spec import UNNAMED, named
from runner.errors import UsageError
from runner.inference.export.formats.base import ExportError, Format, Inputs, Runtime, numpy_constant
from runner.inference.export.servable import Results, Servable, labels_of
from runner.inference.predictor import titled
from runner.version import __version__

_ERRORS_ONLY_BY_RAISING = 4  # a level of ONNX Runtime's log


class OnnxFile(Format):
    """A graph of standard operators, whose inputs have the names of the user's columns."""

    name, suffix, runtime = "ONNX", ".onnx", "ONNX Runtime"
    needs_float32 = True

    def require_suitable(self, servable: Servable) -> None:
        if servable.column_names and (count := len(servable.predictor.spec.text_inputs)):
            columns = ", ".join(map(repr, list(servable.column_names.values())[-count:]))
            cause = (
                f"ONNX's standard operators can't split free text as training did, and the run takes it in {columns}"
            )
            raise UsageError(f"{cause}. Export NAME.keras, or a SavedModel: a folder's name.")

    def input_name(self, servable: Servable, name: str) -> str:
        """Return the column's own name. A graph has one set of names, so that of an output is changed."""
        name = servable.column_names.get(name) or super().input_name(servable, name)
        outputs = [titled(target, title) for target in servable.targets for title in ("prediction", "probabilities")]
        return f"input_{name}" if name in (outputs or ["output"]) else name

    def write(self, servable: Servable, path: Path) -> None:
        from runner.internals.tf2onnx import UnknownOperationError, convert

        function, signature = self.function(servable), named(self.serving_inputs(servable).signature)

        def serve(*tensors: tf.Tensor) -> Results:
            raw = dict(zip(signature, tensors, strict=True))
            return function(raw.get(UNNAMED, raw))

        try:
            model = convert(
                tf.function(serve).get_concrete_function(*signature.values()), [*self.inputs(servable).specs]
            )
        except UnknownOperationError as error:
            raise ExportError(f"ONNX has no operator for TensorFlow's {error}") from error
        model.producer_name, model.producer_version = "tf-runner", __version__
        for name, target in servable.targets.items():
            if target.activation:
                model.metadata_props.add(key=titled(name, "classes"), value=json.dumps(labels_of(target)))
        path.write_bytes(model.SerializeToString())

    def load(self, servable: Servable, path: Path) -> Runtime:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level = _ERRORS_ONLY_BY_RAISING
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])

        def run(inputs: dict[str, Array]) -> Results:
            return dict(zip((each.name for each in session.get_outputs()), session.run(None, inputs), strict=True))

        return run

    def usage(self, servable: Servable, inputs: Inputs, path: Path) -> str:
        return (
            "import numpy as np\nimport onnxruntime\n\n"
            f"session = onnxruntime.InferenceSession({str(path)!r})\n"
            f"{inputs.as_code(numpy_constant)}\n"
            "for output, values in zip(session.get_outputs(), session.run(None, inputs)):\n"
            "    print(output.name, values)"
        )
