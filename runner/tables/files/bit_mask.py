"""A truth value for each byte of a block, 64 to a word, so that scanning the block costs little."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from runner.aliases import Indices

_ONE = np.uint64(1)


@dataclass(frozen=True)
class BitMask:
    """Position `p` is the bit `p % 64` of the word `p // 64`."""

    words: NDArray[np.uint64]

    @classmethod
    def of(cls, is_set: NDArray[np.bool_]) -> "BitMask":
        packed = np.packbits(is_set, bitorder="little")
        return cls(np.concatenate([packed, np.zeros(8 - len(packed) % 8, np.uint8)]).view("<u8"))

    def without(self, other: "BitMask") -> "BitMask":
        """Return the positions that are set here and not in `other`."""
        return BitMask(self.words & ~other.words)

    def between_pairs(self) -> "BitMask":
        """Return the positions from the first set one up to the second, from the third up to the fourth, and so on."""
        words = self.words.copy()
        for shift in (1, 2, 4, 8, 16, 32):
            words ^= words << np.uint64(shift)
        is_open = np.cumsum(np.bitwise_count(self.words[:-1])) % 2 == 1  # at the start of each further word
        words[1:][is_open] = ~words[1:][is_open]
        return BitMask(words)

    def at(self, positions: Indices) -> NDArray[np.bool_]:
        """Return whether each of these positions is set."""
        return np.asarray(self.words[positions >> 6] >> (positions & 63).astype(np.uint64) & _ONE, bool)

    def count_before(self, positions: Indices) -> Indices:
        """Return, for each position, how many before it are set."""
        totals = np.concatenate([[0], np.cumsum(np.bitwise_count(self.words), dtype=np.intp)])
        earlier_bits = (_ONE << (positions & 63).astype(np.uint64)) - _ONE
        counts: Indices = totals[positions >> 6] + np.bitwise_count(self.words[positions >> 6] & earlier_bits)
        return counts
