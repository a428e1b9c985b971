"""The images that a run's data gives its model."""

from dataclasses import dataclass

from runner.data.spec import UNNAMED, DataSpec
from runner.errors import bad_setting
from runner.hub import WHITE


@dataclass(frozen=True)
class Pixels:
    """Their shape, and the value of white."""

    shape: tuple[int | None, ...]  # height, width and channels
    white: float

    @classmethod
    def of(cls, spec: DataSpec, pixel_max: float | None) -> "Pixels":
        """Describe the data's images, or refuse data that is something else."""
        given = spec.inputs.get(UNNAMED)
        shape = () if given is None else (*given.shape, 1) if len(given.shape) == 2 else given.shape
        if given is None or len(shape) != 3 or shape[-1] not in (1, 3):
            cause = f"pretrained takes text, or images with 1 or 3 channels, but the inputs are {spec.input_shape}"
            fix = " To read a column as text, write data.columns: {NAME: text}." if spec.preprocessor == "table" else ""
            raise bad_setting(("model", "name"), f"{cause}.{fix}")
        if pixel_max is None and spec.scale is None and given.dtype != "uint8":  # a scale is for bytes
            cause = f"the images are {given.dtype}, so say which value is white, such as 1 or 255."
            raise bad_setting(("model", "pixel_max"), cause)
        return cls(shape, (pixel_max or WHITE) * (spec.scale or 1))
