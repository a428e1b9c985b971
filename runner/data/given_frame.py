"""A frame from Python as a config's data."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from runner.config.compose import assign
from runner.config.document import KEPT_DATA, Document, Place, walk
from runner.data.frames import as_frame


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
        frame.write_parquet(file)
        if not (isinstance(section, str) or document.has("data", "name")):
            assign(document, "data.name", "table", place)
        assign(document, "data.path", KEPT_DATA, place)
        yield
