"""What `runner init` writes for conversations."""

import math
from contextlib import suppress
from pathlib import Path

import numpy as np

from runner.aliases import JsonObject
from runner.data.prepare import PreparedData
from runner.data.recipe import InitRequest, Recipe, fill_in, model_lines
from runner.data.sources.chat.packing import SHARED
from runner.data.splits import ArraySplit
from runner.errors import DataError
from runner.hub import FOR_CHAT
from runner.plugins.registry import register_recipe

_CONVERSATIONS_PER_STEP = 8
_MOST_HELD_OUT = 300  # conversations in each split. Scoring one costs half as much as learning it
_MOST_EPOCHS, _ENOUGH_CONVERSATIONS = 3, 3_000  # in all epochs


@register_recipe("chat")
class ChatRecipe(Recipe):
    """LoRA on a small chat model."""

    model = pretrained_model = "language_model"

    def claims(self, request: InitRequest) -> bool:
        """Take a table with the columns of a layout, unless a target is named."""
        from runner.data.columns.recipe import ColumnsRecipe, given_dialect
        from runner.data.sources.chat.records import holds_conversations, read_options
        from runner.tables.files.reader import read_blocks

        if request.targets or request.time or request.horizon or not ColumnsRecipe().claims(request):
            return False
        with suppress(DataError):  # which the recipe for tables then reports
            return holds_conversations(next(read_blocks(request.path, read_options(given_dialect(request)))))
        return False

    def data_lines(self, data: PreparedData, given: JsonObject) -> list[str]:
        lines = [] if "max_tokens" in given else ["max_tokens: 512  # a longer conversation is cut off"]
        for split in ("validation", "test"):
            key, fraction = f"{split}_fraction", getattr(data.settings, f"{split}_fraction")
            if fraction and key not in given and (count := _conversations(data, split)) > _MOST_HELD_OUT:
                lines.append(f"{key}: {fraction * _MOST_HELD_OUT / count:.2g}")
        return lines

    def pretrained_training(self, data: PreparedData, given: JsonObject) -> str:
        model = {"name": self.model, "preset": FOR_CHAT, "lora": {"rank": 8, "alpha": 16}, **given}
        count = _conversations(data, "train")
        return fill_in(
            Path(__file__).with_name("chat.yaml"),
            model=model_lines(model),
            learning_rate="1e-4" if model["lora"] == "none" else "1e-3",
            epochs=min(_MOST_EPOCHS, math.ceil(_ENOUGH_CONVERSATIONS / count)),
            batch_size=max(1, round(_CONVERSATIONS_PER_STEP * (data.rows["train"] or 1) / count)),
        )


def _conversations(data: PreparedData, name: str) -> int:
    split = data.splits[name]
    assert isinstance(split, ArraySplit)
    return int(np.sum(split.arrays["x"]["segments"].max(axis=1) - SHARED))
