"""Choosing the feed for a split."""

from runner.data.splits import ArraySplit, Share, StreamSplit
from runner.training.engine.array_feed import ArrayFeed, BlockFeed
from runner.training.engine.feed import Feed
from runner.training.engine.stream_feed import StreamFeed

_LOAD_WHOLE_BYTES = 2**26


def make_feed(split: ArraySplit | StreamSplit, batch_size: int, seed: int | None, share: Share) -> Feed:
    if isinstance(split, StreamSplit):
        return StreamFeed(split, seed, share)
    fits = split.is_in_memory or len(split) * split.row_bytes <= _LOAD_WHOLE_BYTES
    return (ArrayFeed if fits else BlockFeed)(split, batch_size, seed, share)
