"""Continuing prompts token by token, in batches and with a cache of keys and values."""

import itertools
import zlib
from collections.abc import Collection, Iterator, Sequence

import numpy as np
import tensorflow as tf

from runner.aliases import Array, Note, Tensor
from runner.data.sources.chat.packing import common_length
from runner.models.language.decoder import Cache, Decoder

_MOST_ROWS, _MOST_PROMPT_TOKENS = 32, 2048  # of a batch


class Generator:
    """Makes replies. None depends on which other prompts share its batch."""

    def __init__(self, decoder: Decoder, ends: Collection[int]) -> None:
        self._decoder, self._ends, layout = decoder, ends, decoder.architecture
        self._empty = [(tf.zeros((1, layout.key_heads, 0, layout.head_size)),) * 2] * layout.depth
        ids, cached = (
            tf.TensorSpec((None, None), tf.int32),
            tf.TensorSpec((None, layout.key_heads, None, layout.head_size)),
        )
        signature = [ids, ids, tf.TensorSpec((None, None), tf.bool), [(cached, cached)] * layout.depth]
        self._extend = tf.function(self._next_logits, signature, autograph=False)

    def replies(
        self, prompts: Sequence[Array], most: int, temperature: float, seed: int, progress: Note
    ) -> list[list[int]]:
        """Return up to `most` tokens after each prompt. A reply that has ended has its end token last."""
        draws, replies = list(_generators(prompts, seed)), dict[int, list[int]]()
        for batch in _batches(prompts):
            progress(f"Replying: {len(replies):,} of {len(prompts):,}")
            found = self._continue([prompts[i] for i in batch], most, temperature, [draws[i] for i in batch])
            replies |= zip(batch, found, strict=True)
        return [replies[index] for index in range(len(prompts))]

    def _continue(
        self, prompts: list[Array], most: int, temperature: float, draws: list[np.random.Generator]
    ) -> list[list[int]]:
        logits, cache, is_token = self._read(prompts)
        replies, going = [list[int]() for _ in prompts], np.arange(len(prompts))
        room = np.minimum(most, self._decoder.architecture.context - is_token.sum(1))
        for count in itertools.count(1):
            tokens = np.array(
                [_choose(row, temperature, draws[i]) for i, row in zip(going, logits.numpy(), strict=True)]
            )
            for index, token in zip(going, tokens.tolist(), strict=True):
                replies[index].append(token)
            kept = np.flatnonzero(~np.isin(tokens, list(self._ends)) & (count < room[going]))
            if not len(kept):
                break
            cache = _rows_of(cache, kept) if len(kept) < len(going) else cache
            going, is_token = going[kept], np.c_[is_token[kept], np.ones(len(kept), bool)]
            logits, cache = self._run(tokens[kept, None], is_token, cache)
        return replies

    def _read(self, prompts: list[Array]) -> tuple[Tensor, Cache, Array]:
        """Run the prompts' common opening once, and then the rest of each, with the padding between the two."""
        shared, cache = common_length([each[:-1] for each in prompts]), self._empty
        if shared:
            _, cache = self._run(prompts[0][None, :shared], np.ones((1, shared), bool), cache)
        tokens = np.full((len(prompts), max(map(len, prompts)) - shared), -1)
        for row, prompt in zip(tokens, prompts, strict=True):
            row[shared - len(prompt) :] = prompt[shared:]
        is_token = np.c_[np.ones((len(prompts), shared), bool), tokens >= 0]
        logits, cache = self._run(tokens.clip(0), is_token, _rows_of(cache, np.zeros(len(prompts), int)))
        return logits, cache, is_token

    def _run(self, tokens: Array, is_token: Array, cache: Cache) -> tuple[Tensor, Cache]:
        positions = (is_token.cumsum(1) - 1).clip(0)[:, -tokens.shape[1] :]
        return self._extend(tokens.astype(np.int32), positions.astype(np.int32), is_token, cache)  # type: ignore[no-any-return]

    def _next_logits(self, tokens: Tensor, positions: Tensor, is_token: Tensor, past: Cache) -> tuple[Tensor, Cache]:
        """`is_token` is false for padding, and covers the cache too."""
        length, order = tf.shape(tokens)[1], tf.range(tf.shape(is_token)[1])
        sees = (order[-length:, None] >= order) & is_token[:, None]
        states, cache = self._decoder.states(tokens, positions, sees, past)
        return self._decoder.logits(states[length - 1 :: length]), cache


def _rows_of(cache: Cache, rows: Array) -> Cache:
    return [(tf.gather(keys, rows), tf.gather(values, rows)) for keys, values in cache]


def _batches(prompts: Sequence[Array]) -> Iterator[list[int]]:
    """Yield the positions of prompts of about one length."""
    batch: list[int] = []
    for index in sorted(range(len(prompts)), key=lambda index: len(prompts[index])):
        if batch and len(batch) >= min(_MOST_ROWS, _MOST_PROMPT_TOKENS // len(prompts[index])):
            yield batch
            batch = []
        batch.append(index)
    yield batch


def _generators(prompts: Sequence[Array], seed: int) -> Iterator[np.random.Generator]:
    """Give each prompt random numbers of its own. One that stands twice gets other numbers the second time."""
    seen: dict[int, int] = {}
    for key in (zlib.crc32(each.tobytes()) for each in prompts):
        seen[key] = seen.get(key, 0) + 1
        yield np.random.default_rng([seed, key, seen[key]])


def _choose(logits: Array, temperature: float, draws: np.random.Generator) -> int:
    """The largest of logits plus Gumbel noise is a draw from their softmax."""
    return int(np.argmax(logits + temperature * draws.gumbel(size=len(logits)) if temperature else logits))
