"""Calling a config's data source, and checking that it gives the same data each time."""

import contextlib
import io
import random
import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from runner.config.schema import Config
from runner.data.generators import restoring
from runner.data.preprocessing import preprocess
from runner.data.quantiles import Builder
from runner.data.spec import Data, LoadContext
from runner.data.splits import ArraySplit, Splits
from runner.data.splits.arrays import array_split
from runner.data.splits.given import array_hashes, given_splits, is_stream
from runner.data.splits.splitter import Splitter
from runner.errors import DataError
from runner.plugins.signatures import read_signature

_LOADED_TWICE_BYTES = 2**26
_WISHES = "wishes"  # a model's function's attribute, with fields of `LoadContext`


def prefers_image_side(side: int) -> Callable[[Builder], Builder]:
    """Mark a model's function, so that a source scales large images down to this side and no further."""

    def mark(builder: Builder) -> Builder:
        vars(builder).setdefault(_WISHES, {})["image_side"] = side
        return builder

    return mark


def counts_terms(builder: Builder) -> Builder:
    """Mark a model's function, so that a table makes vocabularies for its texts, and folds their case."""
    vars(builder).setdefault(_WISHES, {})["counts_terms"] = True
    return builder


def reads_chat(builder: Builder) -> Builder:
    """Mark a model's function as one for conversations. Its settings `preset` and `revision` name the tokenizer."""
    vars(builder).setdefault(_WISHES, {})["reads_chat"] = True
    return builder


def refits(builder: Builder) -> Builder:
    """Mark a model's function, so that a series trains it on the held-out periods too, and tells it which those are."""
    vars(builder).setdefault(_WISHES, {})["refits"] = True
    return builder


@contextlib.contextmanager
def keeping_global_state() -> Iterator[None]:
    """Give the caller's generators back after the block, and use Keras's default settings inside it."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(restoring())
        if "keras" in sys.modules:
            from runner.internals.session import standard_settings

            stack.enter_context(standard_settings())
        yield


def load_source(config: Config, splitter: Splitter, context: LoadContext) -> Data:
    """Call the source, and apply its preprocessor."""
    # A source that draws from the global generators then gives the same data on every resume.
    random.seed(config.data.split_seed)
    np.random.seed(config.data.split_seed)
    wishes = getattr(config.architecture.component.target, _WISHES, {})
    context = replace(context, model=config.architecture.parameters, **wishes)
    component = config.source.component
    parameters = read_signature(component.target).parameters
    supplied = {
        name: context if parameters[name].annotation is LoadContext else splitter for name in component.supplied
    }
    data = component.target(**supplied, **config.source.parameters)
    if not isinstance(data, Data):
        raise DataError(f"The data source {config.source.component.name!r} must return runner.Data, not {type(data)}.")
    return preprocess(data, splitter, context.keeps_raw)


def source_files(data: Data, config: Config) -> list[Path]:
    """Return the files that the source says it has read, or else those among its settings."""
    given = [value for value in config.source.parameters.values() if isinstance(value, Path) and value.is_file()]
    return [Path(file) for file in data.files or given]


def require_source_repeats(splits: Splits, config: Config, context: LoadContext) -> None:
    """Call a user's source again if its arrays are small, and refuse it now if a resume would get other data."""
    size = sum(len(split) * split.row_bytes for split in splits.values() if isinstance(split, ArraySplit))
    if config.source.component.built_in or context.stored is not None or not 0 < size <= _LOADED_TWICE_BYTES:
        return
    with contextlib.redirect_stdout(io.StringIO()):
        given = given_splits(load_source(config, Splitter(config.data, config.cross_validation), context))
    again: Splits = {name: array_split(each, name) for name, each in given.items() if not is_stream(each)}
    if array_hashes(again) != array_hashes(splits):
        raise DataError(
            f"The data source {config.source.component.name!r} gives other data each time it is called, so its runs "
            "could be neither resumed nor repeated. Seed its randomness, as in np.random.default_rng(0)."
        )
