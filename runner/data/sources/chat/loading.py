"""From files of conversations to splits of packed rows."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np

from runner.aliases import Indices
from runner.data.sources.chat.preprocessor import ChatPreprocessor, Labelled, PackedRows
from runner.data.sources.chat.records import conversations_in, read_options
from runner.data.sources.chat.template import ChatTemplate
from runner.data.spec import Data, LoadContext, RowLabels
from runner.data.splits import SPLIT_NAMES
from runner.data.splits.copies import first_equal
from runner.data.splits.splitter import Splitter
from runner.hub.language import LanguagePreset, architecture_in, explaining_preset
from runner.tables.files.reader import read_table, source_files
from runner.tables.settings import Dialect

_LEAST_DISTINCT = 10


def load_chat(
    paths: Mapping[str, Path], max_tokens: int, pack: bool, dialect: Dialect, splitter: Splitter, context: LoadContext
) -> Data:
    """Read, tokenize, split and pack. A run that has kept its model's files needs no hub for that."""
    options = replace(read_options(dialect), progress=context.progress)
    report, preset = options.report, context.model["preset"]
    read = {name: conversations_in(read_table(path, options), with_replies=True) for name, path in paths.items()}
    files = (
        context.model_files or LanguagePreset(preset, context.model["revision"], report.note, context.progress).files()
    )
    stored = (context.stored or {}).get(ChatPreprocessor.name)
    day = ChatPreprocessor.from_json(stored).day if stored else date.today()
    with explaining_preset(preset):
        template, most = ChatTemplate(files, day), architecture_in(files).context
    if most < max_tokens:
        report.note(f"The model takes at most {most:,} tokens, which is fewer than data.max_tokens.")
    if not template.is_own:
        report.note(
            "The model has no chat template, so it gets a plain one, with User: and Assistant: before the turns."
        )
    preprocessor = ChatPreprocessor(min(max_tokens, most), pack, day)
    context.progress("Tokenizing the conversations")
    given = {name: preprocessor.examples(each, template, paths[name].name, report) for name, each in read.items()}
    parts = splitter.divide(len(given["train"]), list(given), originals=_originals(given))
    given |= {name: [given["train"][row] for row in rows] for name, rows in parts.items()}
    splits = {name: preprocessor.rows(given[name]) for name in SPLIT_NAMES if name in given}
    report.notes += [_summary(name, each) for name, each in splits.items()]
    width, train = max(each.layout.width for each in splits.values()), splits["train"]
    examples: dict[str, Any] = {
        name: (replace(each, layout=replace(each.layout, width=width)),) for name, each in splits.items()
    }
    places = [" + ".join(train.conversations[index].place for index in row) for row in train.layout.rows]
    first = template.marked(train.layout.examples[0])
    return Data(
        **examples,
        files=[file for path in paths.values() for file in source_files(path)],
        notes=report.notes,
        warnings=report.warnings,
        preprocessor=preprocessor,
        row_labels=RowLabels("conversations", places),
        preview=f"{train.conversations[0].place}, as the model reads it. It learns what is in [[ ]]:\n\n{first}",
    )


def _originals(given: Mapping[str, Labelled]) -> Indices | None:
    """Return the conversation that each is a copy of, so that no held-out one is also learned."""
    keys = np.array([hash(example.tokens.tobytes()) for each in given.values() for _, example in each])
    return first_equal(keys) if _LEAST_DISTINCT <= len(set(keys)) < len(keys) else None


def _summary(split: str, rows: PackedRows) -> str:
    examples = rows.layout.examples
    tokens, learned = sum(len(each.tokens) for each in examples), sum(each.is_learned.sum() for each in examples)
    counts = f"{len(examples):,} conversations in {len(rows.layout.rows):,} row{'s' * (len(rows.layout.rows) > 1)}"
    return f"{split.capitalize()}: {counts}; {learned:,} of their {tokens:,} tokens are the assistant's."
