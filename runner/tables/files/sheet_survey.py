"""What fastexcel doesn't tell about an xlsx file: how far each sheet reaches, and which cells are merged."""

import io
import posixpath
import re
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

from runner.errors import DataError
from runner.tables.options import ReadOptions

_CELL_WITH_CONTENT = re.compile(rb"""<(?:\w+:)?c\s[^<>]*?\br=["']([A-Za-z]{1,7})(\d{1,10})["'][^<>]*(?<!/)>""")
_MERGE = re.compile(rb"""mergeCell\s[^<>]*?ref=["']([A-Z]{1,3})(\d{1,7}):([A-Z]{1,3})(\d{1,7})["']""")
_BLOCK_BYTES = 2**20


@dataclass(frozen=True)
class Merge:
    """Merged cells, counted from 0."""

    rows: range
    columns: range


@dataclass
class SheetSurvey:
    """A sheet's extent and its merged cells."""

    rows: int = 0
    last_column: str = "A"
    merges: list[Merge] = field(default_factory=list)


def survey_sheets(content: bytes, path: Path, options: ReadOptions) -> dict[str, SheetSurvey]:
    """Return a survey of each sheet that may be read, and refuse one beyond the limits. Empty but for xlsx.

    fastexcel holds a sheet as a full rectangle, so one stray cell far out would abort the process.
    """
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            size = sum(member.file_size for member in archive.infolist())
            options.require_within("unpacked_bytes", size, f"{path} unpacks to {size:,} bytes")
            members = _sheet_members(archive) if "xl/workbook.xml" in archive.namelist() else {}
            wanted = [name for name in members if options.dialect.sheet in (None, name)]
            surveys = {name: _survey(archive, members[name]) for name in wanted}
    except (
        zipfile.BadZipFile,
        zlib.error,
        ElementTree.ParseError,
        LookupError,
        RuntimeError,
        ValueError,
        EOFError,
    ) as error:
        raise DataError(f"{path} is not a workbook that can be read: {error}.") from error
    for name, survey in surveys.items():
        cells, corner = survey.rows * (_column_index(survey.last_column) + 1), f"{survey.last_column}{survey.rows}"
        finding = f"{path}: the sheet {name!r} reaches to {corner}, which makes {cells:,} cells"
        options.require_within("sheet_cells", cells, f"{finding}. Delete any stray cell far from the table")
    return surveys


def _sheet_members(archive: zipfile.ZipFile) -> dict[str, str]:
    """Return the file in the archive that holds each sheet."""
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {link.get("Id"): posixpath.join("/xl", link.get("Target", "")) for link in links}
    files = {name.lower(): name for name in archive.namelist()}
    members = {}
    for sheet in ElementTree.fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet"):
        link = next((value for key, value in sheet.items() if key.endswith("}id")), None)
        if member := files.get(posixpath.normpath(targets.get(link, "")).lstrip("/").lower()):
            members[sheet.attrib["name"]] = member
    return members


def _survey(archive: zipfile.ZipFile, member: str) -> SheetSurvey:
    survey = SheetSurvey()
    for block in _whole_tags(archive, member):
        if cells := _CELL_WITH_CONTENT.findall(block):
            letters, rows = map(set, zip(*cells, strict=True))
            survey.rows = max(survey.rows, *map(int, rows))
            survey.last_column = max(survey.last_column, *(each.decode() for each in letters), key=_column_index)
        for left, top, right, bottom in _MERGE.findall(block):
            columns = range(_column_index(left.decode()), _column_index(right.decode()) + 1)
            survey.merges.append(Merge(range(int(top) - 1, int(bottom)), columns))
    return survey


def _whole_tags(archive: zipfile.ZipFile, member: str) -> Iterator[bytes]:
    """Yield a file in blocks that cut no tag in two."""
    rest = b""
    with archive.open(member) as file:
        while block := file.read(_BLOCK_BYTES):
            whole, end, rest = (rest[-_BLOCK_BYTES:] + block).rpartition(b">")
            yield whole + end


def _column_index(letters: str) -> int:
    index = 0
    for letter in letters.upper():
        index = 26 * index + ord(letter) - ord("A") + 1
    return index - 1
