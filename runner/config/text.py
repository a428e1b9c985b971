"""Decoding text files as editors and spreadsheets save them."""

import math
from dataclasses import dataclass

from runner.errors import UsageError

# Python's codecs, each with the name that users know. Python accepts those names too.
_NAMES = {
    "utf_8": "UTF-8",
    "cp1252": "Windows-1252",
    "utf_16": "UTF-16",
    "utf_16_le": "UTF-16-LE",
    "utf_16_be": "UTF-16-BE",
    "utf_32": "UTF-32",
    "utf_32_le": "UTF-32-LE",
    "utf_32_be": "UTF-32-BE",
}


@dataclass(frozen=True)
class DecodedText:
    """The text of a file, with line feeds as line endings and no BOM, and the encoding that it was read in."""

    text: str
    encoding: str


class EncodingError(UsageError):
    """Bytes that aren't text in the given encoding, or in any that is detected. The caller adds the file's name."""

    def __init__(self, cause: str, line: int) -> None:
        super().__init__(f"line {line}: {cause}")
        self.cause = cause
        self.line = line


def decode_text(raw: bytes, encoding: str | None = None) -> DecodedText:
    """Decode the content of a file.

    Args:
        raw: The whole file.
        encoding: Any of Python's text encodings. By default UTF-8, UTF-16, UTF-32 or Windows-1252 is detected.

    Raises:
        EncodingError: The encoding is unknown or doesn't fit, or none of those four does.
    """
    chosen = encoding or _detect(raw)
    try:
        return DecodedText(_with_line_feeds(raw.decode(chosen)).lstrip("\ufeff"), chosen)
    except UnicodeDecodeError as error:
        cause = f"the byte 0x{error.object[error.start]:02X} is not valid in {chosen}."
        raise EncodingError(cause, _line_of(error, chosen)) from None
    except (LookupError, ValueError):
        raise EncodingError(f"there is no text encoding {chosen!r}.", 1) from None


def detect_encoding(sample: bytes) -> str:
    """Return the encoding of a big file, judged by a sample from its start.

    The sample's last, unfinished line is ignored, since it may end in the middle of a character.

    Raises:
        EncodingError: The sample isn't UTF-8, UTF-16, UTF-32 or Windows-1252.
    """
    end = sample.rfind(b"\n")
    return _detect(sample[: end + end % 2] if end > 0 else sample)  # an even length, for UTF-16 and UTF-32


def _detect(raw: bytes) -> str:
    from charset_normalizer import from_bytes  # slow to import, and most commands read no text file

    # A line of UTF-16 or UTF-32 has zero bytes. Were they always allowed, the library would take a short file with
    # one accent for Chinese in UTF-16.
    has_zeros = b"\0" in raw
    allowed = list(_NAMES) if has_zeros else ["utf_8", "cp1252"]
    # No threshold: a table of codes and symbols looks like noise, and is text all the same.
    matches = from_bytes(raw, cp_isolation=allowed, threshold=math.inf, preemptive_behaviour=False)
    certain = (match for match in matches if match.bom or (match.encoding == "utf_8" and not has_zeros))
    best = next(certain, matches.best())
    if best is None:
        raise EncodingError("this is not text in UTF-8, UTF-16, UTF-32 or Windows-1252.", _first_bad_line(raw))
    return _NAMES[best.encoding]


def _first_bad_line(raw: bytes) -> int:
    """Return the first line that isn't UTF-8, or that has a zero byte."""
    text = raw.decode("utf-8", errors="replace").replace("\0", "\ufffd")
    return _with_line_feeds(text.partition("\ufffd")[0]).count("\n") + 1


def _line_of(error: UnicodeDecodeError, encoding: str) -> int:
    before = error.object[: error.start].decode(encoding, errors="replace")
    return _with_line_feeds(before).count("\n") + 1


def _with_line_feeds(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")
