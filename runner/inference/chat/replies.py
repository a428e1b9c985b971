"""`predict` for a language model: the reply to each prompt."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from runner.aliases import Array
from runner.data.columns.schema import dialect_of, kept_columns
from runner.data.sources.chat.records import Conversation, conversations_in, read_options
from runner.display.live.reporter import Reporter
from runner.errors import DataError, UsageError
from runner.inference.chat import Sampling
from runner.inference.chat.tuned import TunedModel
from runner.inference.inputs import GivenRows
from runner.tables.files.reader import read_table
from runner.tables.frames import is_pandas
from runner.tables.raw_table import RawTable

if TYPE_CHECKING:
    from runner.models.language.generation import Generator


class Replier:
    """Continues conversations with the weights that the model holds at the time."""

    def __init__(self, model: TunedModel) -> None:
        self._model = model

    def frame(
        self, source: Path | GivenRows, keep: Sequence[str], overrides: Sequence[str], sampling: Sampling
    ) -> pl.DataFrame:
        """Return the kept columns and `prediction`. A bad record is reported before any time is spent."""
        table = read_input(source, overrides, self._model.reporter)
        kept = {f"input_{name}" if name == "prediction" else name: x for name, x in kept_columns(table, keep).items()}
        texts, ended = zip(*self.replies(conversations_in(table, with_replies=False), sampling), strict=True)
        if unfinished := ended.count(False):
            limit = f"--max-tokens ({sampling.max_tokens:,}) or the model's own limit"
            self._model.reporter.warn(f"{unfinished:,} of {len(texts):,} replies were cut off by {limit}.")
        return pl.DataFrame(kept | {"prediction": pl.Series(texts, dtype=pl.String)})

    def _prompts(self, conversations: Sequence[Conversation]) -> list[Array]:
        """Return the tokens of each question. None is cut, since that would change what it asks."""
        prompts, most = list(map(self._model.template.prompt, conversations)), self._model.architecture.context
        for conversation, prompt in zip(conversations, prompts, strict=True):
            if not 0 < len(prompt) < most:
                cause = f"it has {len(prompt):,} tokens, and the model takes {most:,} with the reply"
                raise DataError(f"{conversation.place}: {cause}.")
        return prompts

    def replies(self, conversations: Sequence[Conversation], sampling: Sampling) -> list[tuple[str, bool]]:
        """Return each reply, and whether the model has ended it."""
        prompts, template, progress = self._prompts(conversations), self._model.template, self._model.reporter.progress
        found = self._generator.replies(prompts, sampling.max_tokens, sampling.temperature, sampling.seed, progress)
        ended = [tokens[-1] in template.ends for tokens in found]
        return [(template.decode(tokens[: len(tokens) - end]), end) for tokens, end in zip(found, ended, strict=True)]

    @cached_property
    def _generator(self) -> Generator:
        decoder = self._model.decoder  # which loads TensorFlow quietly
        from runner.models.language.generation import Generator

        return Generator(decoder, self._model.template.ends)


def read_input(source: Path | GivenRows, overrides: Sequence[str], reporter: Reporter) -> RawTable:
    """Return a file as a table; or from Python a frame, a list of records or a list of prompts."""
    if isinstance(source, Path) and not source.exists():
        raise DataError(f"There is no {source}.")
    options = replace(read_options(dialect_of(overrides)), progress=reporter.progress)
    table = read_table(source if isinstance(source, Path) else _as_frame(source.values), options)
    reporter.tell(options.report.notes, options.report.warnings)
    return table


def _as_frame(rows: object) -> pl.DataFrame:
    if isinstance(rows, pl.DataFrame):
        return rows
    listed = rows.to_dict("records") if is_pandas(rows) else [rows] if isinstance(rows, dict) else rows
    if not isinstance(listed, list | tuple) or not all(isinstance(each, str | dict) for each in listed):
        raise UsageError("Give a language model a frame, a list of records or a list of prompts.")
    records = [{"prompt": each} if isinstance(each, str) else each for each in listed]
    names = dict.fromkeys(name for record in records for name in record)
    return pl.DataFrame(
        {str(name): pl.Series([_as_text(each.get(name)) for each in records], dtype=pl.String) for name in names}
    )


def _as_text(cell: object) -> str | None:
    is_missing = cell is None or (isinstance(cell, float) and math.isnan(cell))
    return None if is_missing else str(cell.tolist() if isinstance(cell, np.ndarray) else cell)
