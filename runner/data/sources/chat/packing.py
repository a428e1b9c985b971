"""Laying conversations out in rows of equal width."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from runner.aliases import Array

NOT_LEARNED = -1  # as a label
PADDING, SHARED, FIRST = 0, 1, 2  # segments: of no token, of a row's common opening, and of its first conversation

_MOST_PACKED = 256  # tokens. A longer row multiplies matrices no faster, and its attention costs more


@dataclass(frozen=True)
class Example:
    """A conversation as tokens, up to the last one that is learned."""

    tokens: Array
    is_learned: Array

    @property
    def prompt_length(self) -> int:
        """The number of tokens before the first that is learned."""
        return int(self.is_learned.argmax())


def common_length(sequences: Sequence[Array]) -> int:
    """Return the number of tokens that all these begin with."""
    common = sequences[0]
    for each in sequences[1:]:
        size = min(len(common), len(each))
        common = common[: np.r_[common[:size] != each[:size], True].argmax()]
    return len(common)


@dataclass(frozen=True)
class Packing:
    """Which conversations stand in which row."""

    examples: Sequence[Example]
    rows: list[list[int]]
    shared: int  # the tokens that all begin with, such as a system prompt, which stand once in each row
    width: int

    @classmethod
    def of(cls, examples: Sequence[Example], max_tokens: int, packs: bool) -> "Packing":
        """Fill one row after the other. A tighter fit would gain nothing, since padding is never computed."""
        if not packs:
            return cls(
                examples, [[index] for index in range(len(examples))], 0, max(len(each.tokens) for each in examples) - 1
            )
        shared = common_length([each.tokens[: each.prompt_length - 1] for each in examples])
        rows, sizes, room = list[list[int]](), list[int](), min(max_tokens - shared, _MOST_PACKED)
        # At random, or a file that is sorted by topic would give rows of one topic each.
        for index in np.random.default_rng(0).permutation(len(examples)).tolist():
            size = len(examples[index].tokens) - 1 - shared
            if not rows or sizes[-1] + size > room:
                rows.append([])
                sizes.append(0)
            rows[-1].append(index)
            sizes[-1] += size
        return cls(examples, rows, shared, shared + max(sizes))

    def arrays(self) -> dict[str, Array]:
        """Return the model's inputs, each as [rows, width]. A label is the token that follows."""
        tokens, positions, segments, labels = np.zeros((4, len(self.rows), self.width), np.int32)
        labels[:], shared = NOT_LEARNED, slice(self.shared)
        tokens[:, shared], positions[:, shared] = self.examples[0].tokens[shared], np.arange(self.shared)
        segments[:, shared] = SHARED
        for number, row in enumerate(self.rows):
            end = self.shared
            for segment, each in enumerate((self.examples[index] for index in row), FIRST):
                own = np.arange(self.shared, len(each.tokens) - 1)
                place, end = (number, slice(end, end + len(own))), end + len(own)
                tokens[place], positions[place], segments[place] = each.tokens[own], own, segment
                labels[place] = np.where(each.is_learned[own + 1], each.tokens[own + 1], NOT_LEARNED)
        return {"tokens": tokens, "positions": positions, "segments": segments, "labels": labels}
