"""Storing a document as JSON, so that it outlives edits to its files and its errors still name their lines."""

from pathlib import Path

from runner.aliases import JsonObject
from runner.config.document import Document, Place
from runner.config.values import to_plain


def document_to_json(document: Document) -> JsonObject:
    """Return the values and their places as plain data."""
    return {
        "values": to_plain(document.values),
        "places": [[path, at.label, str(at.folder), at.rank, at.text] for path, at in document.places.items()],
        "renamed": sorted(document.renamed, key=str),
        "replaced": sorted(document.replaced, key=str),
    }


def document_from_json(stored: JsonObject) -> Document:
    """Rebuild a document from what `document_to_json` returned."""
    places = {
        tuple(path): Place(label, Path(folder), rank, text) for path, label, folder, rank, text in stored["places"]
    }
    renamed, replaced = (set(map(tuple, stored[name])) for name in ("renamed", "replaced"))
    return Document(to_plain(stored["values"]), places, renamed, replaced)
