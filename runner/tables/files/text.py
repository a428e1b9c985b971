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

from runner.config.text import KNOWN_ENCODINGS, UTF_8, WINDOWS_1252, detect_encoding
from runner.errors import DataError
from runner.tables.options import ReadOptions, quote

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
    """Encode a block that starts on this line. A byte that its encoding lacks costs its cell a character."""
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        place = f"{path}:{line + text.count(chr(10), 0, error.start)}"
        cause = f"{place}: the byte 0x{ord(text[error.start]) & 0xFF:02X} is not valid in {encoding}"
    text, count = _UNDECODED.subn("\ufffd", text)
    which = f"it and {count - 1:,} more are" if count > 1 else "it is"
    options.report.warn(f"{cause}, so {which} read as \ufffd. If the file has another encoding, set data.encoding.")
    return text.encode()


def _choose_encoding(path: Path, options: ReadOptions) -> str | None:
    """Detect the encoding and say which it is. Return None for UTF-8."""
    with open_unpacked(path) as (content, _):
        encoding = detect_encoding(_sample(content))
    if encoding == UTF_8:
        return None
    if encoding in (None, WINDOWS_1252) and options.rules.mends_utf_8 and _is_mostly_utf_8(path):
        return "utf-8"
    if encoding in (None, WINDOWS_1252):  # the content can't tell these from the encoding that a run was trained on
        encoding = options.trained.encoding or encoding or options.rules.default_encoding
    if encoding is None:
        raise DataError(f"{path} is not {FORMATS} in {KNOWN_ENCODINGS}. For another encoding, set data.encoding.")
    options.report.note(f"{path.name} is read as {encoding}; data.encoding chooses another.")
    return encoding


def _is_mostly_utf_8(path: Path) -> bool:
    """Whether more of its accents are valid UTF-8 than not. Another encoding would then garble more than it mends."""
    decoder, valid, broken = codecs.getincrementaldecoder("utf-8")("replace"), 0, 0
    with open_unpacked(path) as (content, _):
        while text := decoder.decode(content.read(BLOCK_BYTES)):
            broken += text.count("\ufffd")
            valid += len(text) - len(text.encode("ascii", "ignore")) - text.count("\ufffd")
    return valid > broken


def _sample(content: IO[bytes]) -> bytes:
    """Return the lines from where UTF-8 first fails, since the first accent may come late; or else the first lines."""
    decoder = codecs.getincrementaldecoder("utf-8")()
    try:
        start = decoder.decode(content.read(_SAMPLE_BYTES))
        while block := content.read(_SAMPLE_BYTES):
            decoder.decode(block)
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        offset = content.tell() - len(error.object) + error.start
        content.seek(offset - offset % 4)  # here and at the end, between two characters of UTF-16 or UTF-32
        sample = content.read(_SAMPLE_BYTES)
        end = sample.rfind(b"\n", 4) if content.read(1) else -1
        return sample[: end + end % 2] if end > 0 else sample
    return start.encode()
