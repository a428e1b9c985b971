"""Reading pretrained models from a hub or a folder, for the data and the models that build on them."""

from pathlib import Path
from typing import Annotated

import pydantic

FOR_IMAGES = "hf://timm/resnet18.a1_in1k"
FOR_TEXT = "hf://sentence-transformers/all-MiniLM-L6-v2"
FOR_CHAT = "hf://HuggingFaceTB/SmolLM2-135M-Instruct"

PRESET, REVISION = ("model", "preset"), ("model", "revision")
BACKBONE = "backbone"  # the name of a preset's model among a run's layers
WHITE = 255.0

HubName = Annotated[str, pydantic.StringConstraints(pattern=r"^\w+://")]
Preset = Annotated[HubName | Path, pydantic.Field(union_mode="left_to_right")]
Revision = Annotated[str, pydantic.StringConstraints(min_length=1)]
