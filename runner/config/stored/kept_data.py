"""Training data that lies in the run's own folder, as a frame from Python does.

Every other path in a stored config is absolute. This one stays relative, so that the folder can be moved.
"""

from collections.abc import Sequence
from pathlib import Path

from runner.aliases import JsonObject
from runner.config.compose import compose
from runner.config.document import KEPT_DATA, Document, Place

_KEY = ("data", "path")


def compose_stored(config: JsonObject, overrides: Sequence[str], folder: Path, shown: Path) -> Document:
    """Return the document of the config that the run in `folder` has stored. Messages call that folder `shown`."""
    document = compose(config, overrides, label=str(shown / "config.yaml"), stored=True)
    if document.keeps_data:
        document.places[_KEY] = Place(document.place(_KEY).label, folder)
    return document


def kept_files(document: Document) -> dict[str, bytes]:
    """Return what a new run of this config has to copy into its source/."""
    return {Path(KEPT_DATA).name: document.place(_KEY).resolve(KEPT_DATA).read_bytes()} if document.keeps_data else {}
