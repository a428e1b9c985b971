"""A text file, gzipped or not, as blocks of whole lines in UTF-8."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

from runner.config.text import EncodingError, detect_encoding
from runner.data.sources.table.options import ReadOptions, quote
from runner.errors import DataError

BLOCK_BYTES = 2**22
FORMATS = "CSV, TSV, Parquet, JSON Lines or xlsx"

_SAMPLE_BYTES = 2**16
_UNDECODED = re.compile("[\ud800-\udfff]")  # what `surrogateescape` makes of a byte that the encoding lacks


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


@dataclass(frozen=True)
class TextFile:
    """A text file and its encoding."""

    path: Path
    encoding: str | None  # None if it is known to be valid UTF-8, which needs no decoding
    options: ReadOptions

    @classmethod
    def open(cls, path: Path, options: ReadOptions) -> "TextFile":
        return cls(path, options.dialect.encoding or _choose_encoding(path, options), options)

    def start(self) -> str:
        """Return the first few thousand characters."""
        with open_unpacked(self.path) as (content, _):
            return content.read(2**14).decode(self.encoding or "utf-8", errors="replace").lstrip("\ufeff")

    def blocks(self, *, whole_lines: bool = True) -> Iterator[bytes]:
        """Yield the text in UTF-8, with line feeds as line endings. With `whole_lines`, each block ends in one."""
        rest = b""
        for index, piece in enumerate(self._pieces()):
            block = rest + piece if index else piece.removeprefix(codecs.BOM_UTF8)
            held = b"\r" * block.endswith(b"\r")  # its line feed may come with the next piece
            if b"\r" in block:
                block = block.removesuffix(held).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            end = block.rfind(b"\n") + 1 if whole_lines else len(block)
            rest = block[end:] + held
            if len(rest) > longest_row(self.options):
                finding = f"{self.path}: the line {quote(rest[:100].decode(errors='ignore'))} has too many characters"
                self.options.require_within("cell_length", len(rest), finding)
            if end:
                yield block[:end]
        if rest:
            yield rest.removesuffix(b"\r") + b"\n"

    def _pieces(self) -> Iterator[bytes]:
        size = self.path.stat().st_size
        with open_unpacked(self.path) as (content, file):
            for piece in self._decoded(content) if self.encoding else iter(lambda: content.read(BLOCK_BYTES), b""):
                if size > BLOCK_BYTES:
                    self.options.progress(f"Reading {self.path.name}: {file.tell() / size:.0%}")
                yield piece

    def _decoded(self, content: IO[bytes]) -> Iterator[bytes]:
        stream, line = io.TextIOWrapper(content, self.encoding, errors="surrogateescape"), 1
        try:
            while text := stream.read(BLOCK_BYTES):
                yield _as_utf_8(text, self.path, line, stream.encoding, self.options)
                line += text.count("\n")
        except UnicodeError as error:
            raise DataError(f"{self.path} is not text in {self.encoding}. Set data.encoding to its own.") from error
        stream.detach()


def _as_utf_8(text: str, path: Path, line: int, encoding: str, options: ReadOptions) -> bytes:
    """Encode a block. A few stray bytes among intact accents cost their cells a character; more are an error."""
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        place = f"{path}:{line + text.count(chr(10), 0, error.start)}"
        cause = f"{place}: the byte 0x{ord(text[error.start]) & 0xFF:02X} is not valid in {encoding}"
    if not (options.dialect.encoding or options.trained.encoding) or not _has_few_strays(text):
        raise DataError(f"{cause}. Correct it, or set data.encoding to the file's encoding.")
    options.report.warn(f"{cause}, and is read as \ufffd.")
    return _UNDECODED.sub("\ufffd", text).encode()


def _choose_encoding(path: Path, options: ReadOptions) -> str | None:
    """Detect the encoding and say which it is, unless the file is valid UTF-8.

    It is judged where UTF-8 first fails, since a big file's first accent may come late.
    """
    with open_unpacked(path) as (content, _):
        start = content.read(_SAMPLE_BYTES)
        is_wide = start.count(0) > len(start) / 100 + 1 or start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        offset = 0 if is_wide else _end_of_utf_8(content)
        if offset is None:
            return None
        line, around = _line_and_surroundings(content, offset)
        content.seek(offset)
        sample = start if is_wide else content.read(_SAMPLE_BYTES).replace(b"\0", b"") + b"\n\n"
    try:
        encoding = (not is_wide and options.trained.encoding) or detect_encoding(sample)
    except EncodingError:
        cause = f"{path} is not {FORMATS}: line {line} is not text in UTF-8, UTF-16, UTF-32 or Windows-1252"
        raise DataError(f"{cause}. For another encoding, set data.encoding.") from None
    if not is_wide and not options.trained.encoding and _has_few_strays(around.decode(errors="surrogateescape")):
        options.report.warn(
            f"{path}:{line} is not valid UTF-8, so the file is read as {encoding}, which garbles the accents that are "
            "in UTF-8. Correct that line, or set data.encoding=utf-8."
        )
    else:
        options.report.note(f"{path.name} is read as {encoding}; data.encoding chooses another.")
    return encoding


def _end_of_utf_8(content: IO[bytes]) -> int | None:
    """Return the position of the first byte that isn't valid UTF-8, if there is one."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    content.seek(0)
    try:
        while block := content.read(_SAMPLE_BYTES):
            decoder.decode(block)
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        return content.tell() - len(error.object) + error.start
    return None


def _line_and_surroundings(content: IO[bytes], offset: int) -> tuple[int, bytes]:
    """Return the line of a byte, and some megabytes around it."""
    content.seek(0)
    line, before = 1, b""
    while block := content.read(min(BLOCK_BYTES, offset - content.tell())):
        line, before = line + block.count(b"\n"), before[-BLOCK_BYTES:] + block
    return line, before + content.read(BLOCK_BYTES)


def _has_few_strays(text: str) -> bool:
    """Whether decoded text has at least as many intact accents as bytes that couldn't be decoded."""
    decoded = len(text.encode(errors="ignore").decode())
    return decoded - len(text.encode("ascii", "ignore")) >= len(text) - decoded
