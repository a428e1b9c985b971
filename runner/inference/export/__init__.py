"""Writing a trained model as a file that runs without this package.

A `Servable` is what the file is to compute, and a `Format` writes, loads and shows how to use one kind of file. No file
is kept before `agreement` has loaded it and compared it with the run.
"""

from dataclasses import dataclass
from pathlib import Path

import tensorflow as tf

from runner.aliases import Note, Tensor
from runner.blending.layers import Use
from runner.inference.export.agreement import Agreement, write_checked
from runner.inference.export.formats import format_for
from runner.inference.export.formats.base import ExportError, Format
from runner.inference.export.parts import failing_layer, part_of
from runner.inference.export.preprocessing import check_preprocessing
from runner.inference.export.servable import Servable, WholeModel, without_cudnn
from runner.inference.predictor import Predictor
from runner.rundir.atomic import replacing


@dataclass(frozen=True)
class Exported:
    """What the user needs to know about a new file."""

    inputs: dict[str, str]  # each one's type and shape, by its name
    agreement: Agreement
    usage: str  # lines of Python

    def describe(self, output: Path, weights: str) -> str:
        """Return what `runner export` prints."""
        lines = [
            f"Wrote {output}, from {weights}. It takes:",
            *(f"  {name}: {kind}" for name, kind in self.inputs.items()),
        ]
        if not self.agreement.unchecked:
            rows, difference = self.agreement.rows, self.agreement.difference
            lines.append(f"Checked against the run on {rows} made-up rows: the largest difference is {difference:.2g}.")
        return "\n".join([*lines, "To use it in Python:", "", self.usage])


def export(predictor: Predictor, output: Path, warn: Note, part: str | None = None) -> Exported:
    """Write the model, or the layer called `part`, in the format that the file's name asks for."""
    form = format_for(output)
    use: Use = "keras" if form.suffix in (".keras", ".tflite") else "graph"  # LiteRT's loops need fixed sizes
    whole = WholeModel(predictor, predictor.portable(use, form.needs_float32))
    with without_cudnn(whole.model):
        servable = whole if part is None else part_of(whole, part)
        if isinstance(servable, WholeModel):
            check_preprocessing(predictor.preprocessor, predictor.spec, warn)
        form.require_suitable(servable)
        with replacing(output) as partial:
            agreement = _write(form, servable, whole, partial)
        inputs = form.inputs(servable)
        described = {name: _describe(each) for name, each in inputs.specs.items()}
        return Exported(described, agreement, form.usage(servable, inputs, output))


def _write(form: Format, servable: Servable, whole: WholeModel, path: Path) -> Agreement:
    try:
        return write_checked(form, servable, path)
    except ExportError as error:
        culprit = failing_layer(form, whole, servable.model, path.parent)
        where = f" The cause is in the layer {culprit.name!r} ({type(culprit).__name__})." if culprit else ""
        raise ExportError(f"No file was written: {error}.{where} {form.way_out(culprit)}") from error


def _describe(tensor: Tensor) -> str:
    sizes = ["any" if size is None else str(size) for size in tuple(tensor.shape)[1:]]
    return f"{tf.as_dtype(tensor.dtype).name} [{', '.join([str(tensor.shape[0] or 'rows'), *sizes])}]"
