"""A frame from Python as a config's data."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from runner.config.compose import assign
from runner.config.document import KEPT_DATA, Document, Place, walk
from runner.plugins.names import name_key
from runner.tables.frames import as_frame


@contextmanager
def frame_as_data(rows: object, document: Document) -> Iterator[None]:
    """Point `data.path` at a Parquet file of the rows during the block. A run that starts in it keeps a copy."""
    section = document.get(("data",))
    mentioned = {each for path, value in walk(section) for each in (*path, value) if isinstance(each, str)}
    frame = as_frame(rows, mentioned)  # an index is a column only if the config names it
    with tempfile.TemporaryDirectory() as folder:
        place = Place("the argument `data`", Path(folder))
        file = place.resolve(KEPT_DATA)
        file.parent.mkdir()
        _without_ignored(frame, document).write_parquet(file)
        file.chmod(0o600)  # the rows were this process's alone, so the run's folder is its user's
        if not (isinstance(section, str) or document.has("data", "name")):
            assign(document, "data.name", "table", place)
        assign(document, "data.path", KEPT_DATA, place)
        yield


def _without_ignored(frame: pl.DataFrame, document: Document) -> pl.DataFrame:
    """Empty the columns of `data.ignore` that no other setting names. The copy is shared with the run's folder."""
    ignored, others = set[str](), set[str]()
    for path, value in walk(document.get(("data",))):
        texts = (each for each in (*path[1:], value) if isinstance(each, str))
        (ignored if path[:1] == ("ignore",) else others).update(map(name_key, texts))
    blank = [name for name in frame.columns if name_key(name) in ignored - others]
    return frame.with_columns(pl.lit(None, pl.String).alias(name) for name in blank)
