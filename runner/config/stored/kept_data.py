"""Training data that lies in the run's own folder, as a frame from Python does.

Every other path in a stored config is absolute. This one stays relative, so that the folder can be moved.
"""

from collections.abc import Sequence
from pathlib import Path

from runner.aliases import JsonObject
from runner.config.compose import compose
from runner.config.document import KEPT_DATA, Document, Place
from runner.config.environment import Digests, require_unchanged, with_references
from runner.config.references.expansion import expand_references

_KEY = ("data", "path")


def compose_stored(
    config: JsonObject, digests: Digests, overrides: Sequence[str], folder: Path, shown: Path
) -> Document:
    """Return the document of the config that the run in `folder` has stored. Messages call that folder `shown`."""
    label = str(shown / "config.yaml")
    document = compose(with_references(config, digests), overrides, label=label, stored=True, expand=False)
    require_unchanged(document, digests, "Set it back or, to go on with the new value, add '{key}={value}'.")
    expand_references(document)
    if document.keeps_data:
        document.places[_KEY] = Place(document.place(_KEY).label, folder)
    return document


def kept_files(document: Document) -> dict[str, bytes]:
    """Return what a new run of this config has to copy into its source/."""
    return {Path(KEPT_DATA).name: document.place(_KEY).resolve(KEPT_DATA).read_bytes()} if document.keeps_data else {}
