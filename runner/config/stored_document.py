"""A document as JSON, so that it outlives edits to its files and its errors still name their lines."""

from pathlib import Path
from typing import Any

from runner.config.document import Document, Place
from runner.config.values import to_plain


def freeze(document: Document) -> dict[str, Any]:
    return {
        "values": to_plain(document.values),
        "places": [[path, at.label, str(at.folder), at.rank, at.text] for path, at in document.places.items()],
        "renamed": sorted(document.renamed, key=str),
        "replaced": sorted(document.replaced, key=str),
    }


def thaw(frozen: dict[str, Any]) -> Document:
    places = {
        tuple(path): Place(label, Path(folder), rank, text) for path, label, folder, rank, text in frozen["places"]
    }
    renamed, replaced = (set(map(tuple, frozen[name])) for name in ("renamed", "replaced"))
    return Document(to_plain(frozen["values"]), places, renamed, replaced)
