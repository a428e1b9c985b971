"""mirror.json, by which a folder knows its mirror. It is the one file that the mirror doesn't have."""

import json
import os
import re
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from runner import secrets
from runner.rundir.atomic import write_atomically
from runner.validation import from_json

FILE = "mirror.json"


@dataclass
class MirrorLink:
    """The content of mirror.json."""

    url: str  # with `${NAME}` for text from the environment
    folder: str  # where it was written, so that a copy doesn't write to the mirror of its original
    run: str  # as in the manifest
    number: int  # of the last lease that this folder has held
    environment: dict[str, str | None] = field(default_factory=dict)

    def url_for(self, folder: Path) -> str | None:
        """Return the URL, unless the folder was moved or copied, or a variable has changed."""
        is_same = all(secrets.digest(name) == digest for name, digest in self.environment.items())
        if not is_same or self.folder != secrets.hide(str(folder.resolve())):
            return None
        return re.sub(r"\$\{(\w+)\}", lambda at: os.environ[at[1]] if self.environment.get(at[1]) else at[0], self.url)


def read_link(folder: Path) -> MirrorLink | None:
    """Return the link of a folder, or None if it has none."""
    with suppress(OSError, ValueError):
        return from_json(MirrorLink, json.loads((folder / FILE).read_bytes()))
    return None


def write_link(folder: Path, url: str, run: str, number: int) -> None:
    """Tie the folder to a mirror."""
    shown, place = secrets.hide([url, str(folder.resolve())])
    names = (name for name in secrets.variables() if f"${{{name}}}" in shown + place)
    link = MirrorLink(shown, place, run, number, {name: secrets.digest(name) for name in names})
    write_atomically(folder / FILE, json.dumps(asdict(link), indent=2).encode())
