"""Runs that were given as URLs. Each is read from a temporary folder, which messages call by its URL."""

import re
from pathlib import Path, PosixPath

_urls: dict[str, str] = {}  # by folder


class _Url(PosixPath):
    """A name to show, and never to open. A plain path would lose one of the slashes."""

    def __str__(self) -> str:
        return re.sub(r"(\w\w):/", r"\1://", super().__str__(), count=1).replace("file://", "file:///", 1)


def is_url(location: object) -> bool:
    """Whether this is a URL rather than a path."""
    return isinstance(location, str) and bool(re.match(r"(\w+::)*[A-Za-z][\w+.-]*://", location))


def remember(folder: Path, url: str) -> None:
    """Note that `folder` stands for `url`."""
    _urls[str(folder)] = url.rstrip("/")


def in_text(text: str) -> str:
    """Return a text with each such folder's URL in its place."""
    for folder, url in _urls.items():
        text = text.replace(folder, url)
    return text


def shown(path: Path) -> Path:
    """Return what to call a path."""
    return path if (text := in_text(str(path))) == str(path) else _Url(text)
