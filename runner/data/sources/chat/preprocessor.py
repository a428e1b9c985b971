"""What a run keeps of how its conversations become rows. The tokenizer and the template are among its model's files."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np

from runner.data.preprocessor import Arrays, Preprocessor
from runner.data.sources.chat.packing import Example, Packing
from runner.data.sources.chat.records import Conversation
from runner.data.sources.chat.template import ChatTemplate
from runner.errors import bad_setting
from runner.tables.options import Report

Labelled = list[tuple[Conversation, Example]]


@dataclass(frozen=True)
class PackedRows:
    """A split's conversations, and their layout."""

    conversations: Sequence[Conversation]
    layout: Packing


@dataclass(frozen=True)
class ChatPreprocessor(Preprocessor[PackedRows]):
    """Cuts conversations to length, and packs them."""

    name = "chat"

    max_tokens: int
    pack: bool
    day: date  # for a template that writes the date

    def transform(self, x: PackedRows) -> Arrays:
        return x.layout.arrays()

    def examples(
        self, conversations: Sequence[Conversation], template: ChatTemplate, source: str, report: Report
    ) -> Labelled:
        """Return the conversations that have something to learn within `max_tokens`, and report what is cut."""
        kept, cut, left_out = Labelled(), list[str](), list[str]()
        for conversation in conversations:
            whole = template.example(conversation)
            learned = np.flatnonzero(whole.is_learned[: self.max_tokens])
            if len(learned):
                kept.append(
                    (conversation, Example(whole.tokens[: learned[-1] + 1], whole.is_learned[: learned[-1] + 1]))
                )
            if not len(learned) or whole.is_learned[self.max_tokens :].any():
                (cut if len(learned) else left_out).append(conversation.place)
        if not kept:
            cause = f"every conversation in {source} is cut at {self.max_tokens:,} tokens before the assistant speaks"
            raise bad_setting(("data", "max_tokens"), f"{cause}. Raise it.")
        counts = f"{len(cut):,} cut short, and {len(left_out):,} left out for want of a reply in time"
        line = f"{source}: {len(conversations):,} conversations. At {self.max_tokens:,} tokens, {counts}"
        if cut or left_out:
            report.warn(f"{line}. The first is {(left_out or cut)[0]}. data.max_tokens sets the length.")
        else:
            report.note(f"{source}: {len(kept):,} conversations, none cut at {self.max_tokens:,} tokens.")
        return kept

    def rows(self, labelled: Labelled) -> PackedRows:
        """Lay the examples out."""
        examples = [example for _, example in labelled]
        return PackedRows([each for each, _ in labelled], Packing.of(examples, self.max_tokens, self.pack))
