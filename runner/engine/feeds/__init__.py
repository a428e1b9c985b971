"""Choosing the feed for a split."""

from runner.data.splits import ArraySplit, RowOrder, Shard, StreamSplit
from runner.data.streams.py_dataset import PyDatasetSplit
from runner.engine.execution import devices
from runner.engine.feeds.arrays import ArrayFeed, BlockFeed
from runner.engine.feeds.base import Feed
from runner.engine.feeds.epochs import FixedEpochs, PyDatasetFeed
from runner.engine.feeds.stream import StreamFeed

_LOAD_WHOLE_BYTES = 2**26


def make_feed(split: ArraySplit | StreamSplit, batch_size: int, order: RowOrder | None, shard: Shard) -> Feed:
    """Return the feed for a split. `order` is None for one that is scored."""
    if isinstance(split, PyDatasetSplit) and order:
        return PyDatasetFeed(split, order, shard)
    if isinstance(split, StreamSplit):
        return StreamFeed(split, order, shard)
    is_in_place = split.is_in_memory and not devices.accelerators()  # a GPU needs its memory for the model
    fits = is_in_place or len(split) * split.row_bytes <= _LOAD_WHOLE_BYTES
    return (ArrayFeed if fits else BlockFeed)(split, batch_size, order, shard)


def in_epochs(feed: Feed, steps_per_epoch: int | None) -> Feed:
    """Return a training feed whose epochs have at most this many steps."""
    return feed if steps_per_epoch is None or isinstance(feed, PyDatasetFeed) else FixedEpochs(feed, steps_per_epoch)
