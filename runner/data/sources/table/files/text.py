"""A text file, gzipped or not, as blocks of whole lines in UTF-8."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, cast

from runner.config.text import EncodingError, detect_encoding
from runner.data.sources.table.options import ReadOptions
from runner.errors import DataError

BLOCK_BYTES = 2**23
FORMATS = "CSV, TSV, Parquet, JSON Lines or xlsx"

_SAMPLE_BYTES = 2**16
_UNDECODED = re.compile("[\ud800-\udfff]")  # what `surrogateescape` makes of a byte that the encoding lacks
_UTF_8_ACCENT = re.compile(rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}")


@contextmanager
def open_unpacked(path: Path) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """Open a file, and give its content and the file itself, which differ if it is gzipped."""
    try:
        with path.open("rb") as file:
            is_packed = file.peek(2).startswith(b"\x1f\x8b")
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if is_packed else file, file
    except (OSError, EOFError, zlib.error) as error:
        raise DataError(f"Can't read {path}: {getattr(error, 'strerror', None) or error}.") from error


def require_unpacked_size(path: Path, options: ReadOptions) -> None:
    """Refuse a gzip file that unpacks to more than the limit, without keeping any of it."""
    with open_unpacked(path) as (content, file):
        size = 0
        while content is not file and (block := content.read(BLOCK_BYTES)):
            size += len(block)
            options.require_within("unpacked_bytes", size, f"{path} unpacks to too many bytes")


def longest_row(options: ReadOptions) -> int:
    """Return the length at which a row is given up on, since a cell of it must be over the limit."""
    return max(2**24, 4 * options.limits.cell_length)


def text_blocks(path: Path, options: ReadOptions, *, whole_lines: bool = True) -> Iterator[bytes]:
    """Yield the file's text with line feeds as line endings. With `whole_lines`, each block ends in one."""
    encoding, line, size = _choose_encoding(path, options), 1, max(1, path.stat().st_size)
    with open_unpacked(path) as (content, file):
        stream = io.TextIOWrapper(content, encoding, errors="surrogateescape")
        try:
            while text := stream.read(BLOCK_BYTES):
                if whole_lines:
                    text += _rest_of_line(stream, text, f"{path}:{line}", options)
                block = _as_utf_8(text.lstrip("\ufeff") if line == 1 else text, path, line, encoding, options)
                line += block.count(b"\n")
                if size > BLOCK_BYTES:
                    options.progress(f"Reading {path.name}: {file.tell() / size:.0%}")
                yield block
        except UnicodeError as error:
            raise DataError(f"{path} is not text in {encoding}. Set data.encoding to the right one.") from error


def _rest_of_line(stream: IO[str], text: str, place: str, options: ReadOptions) -> str:
    rest = "" if text.endswith("\n") else stream.readline(longest_row(options))
    if len(rest) == longest_row(options):
        options.require_within("cell_length", len(rest), f"{place}: a line from here on has too many characters")
    return rest if (rest or text).endswith("\n") else f"{rest}\n"


def _as_utf_8(text: str, path: Path, line: int, encoding: str, options: ReadOptions) -> bytes:
    """Encode a block. A few stray bytes among intact accents cost their cells a character; more are an error."""
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        place = f"{path}:{line + text.count(chr(10), 0, error.start)}"
        cause = f"{place}: the byte 0x{ord(text[error.start]) & 0xFF:02X} is not valid in {encoding}"
    repaired, strays = _UNDECODED.subn("\ufffd", text)
    accents = len(text) - len(text.encode("ascii", "ignore")) - strays
    if not options.dialect.encoding or strays >= accents:
        raise DataError(f"{cause}. Correct it, or set data.encoding to the file's encoding.")
    options.report.warn(f"{cause}, and is read as \ufffd.")
    return repaired.encode()


def _choose_encoding(path: Path, options: ReadOptions) -> str:
    if options.dialect.encoding:
        return options.dialect.encoding
    found = _first_part_outside_utf_8(path)
    if found is None:
        return "utf-8"
    sample, line, has_accents = found
    try:
        encoding = (b"\0" not in sample and options.trained.encoding) or detect_encoding(sample)
    except EncodingError:
        cause = f"{path} is not {FORMATS}: line {line} is not text in UTF-8, UTF-16, UTF-32 or Windows-1252"
        raise DataError(f"{cause}. For another encoding, set data.encoding.") from None
    if has_accents and b"\0" not in sample and not options.trained.encoding:
        options.report.warn(
            f"{path}:{line} is not valid UTF-8, so the file is read as {encoding}, which garbles the accents that are "
            "in UTF-8. Correct that line, or set data.encoding=utf-8."
        )
    else:
        options.report.note(f"{path.name} is read as {encoding}; data.encoding chooses another.")
    return encoding


def _first_part_outside_utf_8(path: Path) -> tuple[bytes, int, bool] | None:
    """Return a sample to detect the encoding from, its line, and whether there are accents in UTF-8 up to there.

    The sample is taken where UTF-8 first fails, since a big file's first accent may come late.
    """
    decoder, line, has_accents = codecs.getincrementaldecoder("utf-8")(), 1, False
    with open_unpacked(path) as (content, _):
        start = content.read(_SAMPLE_BYTES)
        if start.count(0) > len(start) / 100:  # UTF-16, UTF-32, or no text at all
            return start, 1, False
        content.seek(0)
        try:
            while block := content.read(BLOCK_BYTES):
                has_accents |= not decoder.decode(block).isascii()
                line += block.count(b"\n")
            decoder.decode(b"", final=True)
        except UnicodeDecodeError as error:
            if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                return start, 1, False
            begin = error.object.rfind(b"\n", 0, error.start) + 1
            sample = error.object[begin : error.start + _SAMPLE_BYTES].replace(b"\0", b"") + b"\n\n"
            line += error.object.count(b"\n", 0, begin)
            return sample, line, has_accents or bool(_UTF_8_ACCENT.search(error.object))
    return None
