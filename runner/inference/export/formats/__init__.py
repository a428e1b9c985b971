"""The kinds of file that `export` writes, a module each."""

from pathlib import Path

from runner.inference.export.formats.base import Format
from runner.inference.export.formats.keras_file import KerasFile
from runner.inference.export.formats.litert import LiteRt
from runner.inference.export.formats.onnx_file import OnnxFile
from runner.inference.export.formats.saved_model import SavedModel


def format_for(output: Path) -> Format:
    """Return the format that a name's ending asks for. Any other name is a SavedModel's folder."""
    return next((each for each in (KerasFile, OnnxFile, LiteRt) if each.suffix == output.suffix.lower()), SavedModel)()
