"""The `plugins` key of a config."""

from pathlib import Path

from runner.config.document import Document
from runner.config.files import stored_variables
from runner.errors import bad_setting
from runner.plugins import trust
from runner.plugins.snapshot import Snapshot


def snapshot_plugins(document: Document) -> Snapshot:
    """Read the source of the plugins that a config names, without importing them."""
    for file in document.files:
        if stored_variables(file) is not None:  # a run's own config, which may have come with its folder
            trust.require(trust.in_settings(file, document.values))
    listed = document.values.get("plugins") or []
    snapshot = Snapshot()
    for index, entry in enumerate(listed if isinstance(listed, list) else [listed]):
        path = ("plugins", index)
        if not isinstance(entry, str):
            raise bad_setting(path, "a plugin is a .py file, or the name of an importable module.")
        place = document.place(path)
        if entry.endswith(".py") or "/" in entry:
            snapshot.add_file(place.resolve(entry), path)
        else:
            snapshot.add_importable(entry, [place.folder, Path.cwd()], path)
    return snapshot


def snapshot_code(document: Document) -> Snapshot:
    """Read the plugins and then, as the last entry, the config's script if it has one."""
    snapshot = snapshot_plugins(document)
    if (script := document.values.get("script")) is not None:
        snapshot.add_file(document.place(("script",)).resolve(str(script)), ("script",), is_script=True)
    return snapshot
