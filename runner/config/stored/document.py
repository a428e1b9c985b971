"""Storing a document as JSON, so that it outlives edits to its files and its errors still name their lines."""

import copy
from os.path import expandvars
from pathlib import Path

from runner.aliases import JsonObject
from runner.config.document import Document, Environment, Place
from runner.config.environment import conceal
from runner.config.references.lookup import templates_in
from runner.config.references.templates import Template
from runner.config.values import to_plain
from runner.secrets import hide


def document_to_json(document: Document) -> JsonObject:
    """Return the values and their places as plain data, without any text from the environment."""
    document = copy.deepcopy(document)
    conceal(document, ())
    fixed = document.environment
    return {
        "values": to_plain(document.values),
        "places": [
            [path, hide(at.label), hide(str(at.folder)), at.rank, None if at.template is not None else at.text]
            for path, at in document.places.items()
        ],
        "renamed": sorted(document.renamed, key=str),
        "replaced": sorted(document.replaced, key=str),
        "templates": templates_in(document),
        "environment": fixed and {"variables": fixed.variables, "folder": hide(str(fixed.folder))},
    }


def document_from_json(stored: JsonObject) -> Document:
    """Rebuild a document from what `document_to_json` returned."""
    places = {
        tuple(path): Place(label, Path(expandvars(folder)), rank, text)
        for path, label, folder, rank, text in stored["places"]
    }
    renamed, replaced = (set(map(tuple, stored[name])) for name in ("renamed", "replaced"))
    document = Document(to_plain(stored["values"]), places, renamed, replaced)
    for path in stored["templates"]:
        document.put(tuple(path), Template(document.get(tuple(path))))
    if fixed := stored.get("environment"):
        document.environment = Environment(fixed["variables"], Path(expandvars(fixed["folder"])))
    return document
