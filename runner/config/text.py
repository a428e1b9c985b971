"""Decoding text files as editors and spreadsheets save them."""

import math

KNOWN_ENCODINGS = "UTF-8, UTF-16, UTF-32 or Windows-1252"
UTF_8, WINDOWS_1252 = "UTF-8", "Windows-1252"

# Python's codecs, each with the name that users know. Python accepts those names too.
_NARROW = {"utf_8": UTF_8, "cp1252": WINDOWS_1252}
_WIDE = {
    name.lower().replace("-", "_"): name
    for name in ("UTF-16", "UTF-16-LE", "UTF-16-BE", "UTF-32", "UTF-32-LE", "UTF-32-BE")
}


def detect_encoding(raw: bytes) -> str | None:
    """Return the one of `KNOWN_ENCODINGS` that the bytes are in, or None."""
    from charset_normalizer import from_bytes  # slow to import, and most commands read no text file

    # A line of UTF-16 or UTF-32 has zero bytes. Were they always allowed, the library would take a short file with
    # one accent for Chinese in UTF-16.
    has_zeros = b"\0" in raw
    allowed = _NARROW | _WIDE if has_zeros else _NARROW
    # No threshold: a table of codes and symbols looks like noise, and is text all the same.
    matches = from_bytes(raw, cp_isolation=list(allowed), threshold=math.inf, preemptive_behaviour=False)
    certain = (match for match in matches if match.bom or (match.encoding == "utf_8" and not has_zeros))
    best = next(certain, matches.best())
    return None if best is None else allowed[best.encoding]
