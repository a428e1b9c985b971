"""Choosing the feed for a split."""

from runner.data.splits import ArraySplit, Share, StreamSplit
from runner.engine.feeds.arrays import ArrayFeed, BlockFeed
from runner.engine.feeds.base import Feed
from runner.engine.feeds.stream import StreamFeed

_LOAD_WHOLE_BYTES = 2**26


def make_feed(split: ArraySplit | StreamSplit, batch_size: int, seed: int | None, share: Share) -> Feed:
    if isinstance(split, StreamSplit):
        return StreamFeed(split, seed, share)
    fits = split.is_in_memory or len(split) * split.row_bytes <= _LOAD_WHOLE_BYTES
    return (ArrayFeed if fits else BlockFeed)(split, batch_size, seed, share)
