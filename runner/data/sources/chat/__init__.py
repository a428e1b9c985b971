"""Conversations, to fine-tune a language model on.

Only the signature is here, so that the tokenizer and Polars are imported only for a run that needs them.
"""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from runner.data.sources.chat import recipe  # noqa: F401  (registers itself)
from runner.data.spec import Data, LoadContext
from runner.data.splits.splitter import Splitter
from runner.errors import bad_setting
from runner.extras import require_extra
from runner.plugins.registry import register_data
from runner.tables.settings import Delimiter, Dialect, Encoding, Limits


@register_data("chat")
def chat(
    splitter: Splitter,
    context: LoadContext,
    path: Path,
    validation_path: Path | None = None,
    test_path: Path | None = None,
    max_tokens: Annotated[int, Field(ge=2)] = 512,
    pack: bool = True,
    delimiter: Delimiter | None = None,
    encoding: Encoding | None = None,
    limits: Limits | None = None,
) -> Data:
    """Conversations in a JSON Lines, Parquet or CSV file, for the model language_model.

    Args:
        max_tokens: A longer conversation is cut off.
        pack: Put several short conversations into one row, where they can't see each other.
    """
    if not context.reads_chat:
        raise bad_setting(("model", "name"), "conversations need the model language_model.")
    if splitter.cross_validation:
        raise bad_setting(("cross_validation",), "language models have no mean to reply with. Remove it.")
    if splitter.settings.positive:
        raise bad_setting(("data", "positive"), "is for two classes, and conversations have none. Remove it.")
    require_extra("pretrained", "A language model")
    from runner.data.sources.chat.loading import load_chat

    given = {"path": path, "validation_path": validation_path, "test_path": test_path}
    if key := next((key for key, file in given.items() if file and not file.exists()), None):
        raise bad_setting(("data", key), f"there is no file {given[key]}.")
    paths = {split: file for split, file in zip(("train", "validation", "test"), given.values(), strict=True) if file}
    dialect = Dialect(delimiter=delimiter, encoding=encoding, limits=limits)
    return load_chat(paths, max_tokens, pack, dialect, splitter, context)
