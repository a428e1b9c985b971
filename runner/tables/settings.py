"""The settings that say how a table is read. They are stored in the run, so their fields keep their names."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field, with_config

from runner.config.schema import Count, one_or_many

CellType = Literal["number", "category", "date", "text"]

_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "point": "."}
_by_name = BeforeValidator(lambda value: _NAMES.get(value, value) if isinstance(value, str) else value)


def _usable_delimiter(delimiter: str) -> str:
    if delimiter in '"\r\n':
        raise ValueError("a quote or a line break can't separate cells")
    return delimiter


def _known_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError(f"there is no text encoding {name!r}. Examples are utf-8, cp1251 and shift_jis") from None
    return name


def _marks_as_text(given: object) -> object:
    """Turn one mark, a list of marks or a mapping of either into lists of text."""
    if isinstance(given, dict):
        return {str(column): _marks_as_text(marks) for column, marks in given.items()}
    marks = given if isinstance(given, list | tuple) else [given]
    return [mark if isinstance(mark, dict | list) else str(mark) for mark in marks if mark is not None]


Delimiter = Annotated[str, Field(min_length=1, max_length=1), AfterValidator(_usable_delimiter), _by_name]
Decimal = Annotated[Literal[".", ","], _by_name]
Encoding = Annotated[str, AfterValidator(_known_encoding)]
Lines = Annotated[list[Count], one_or_many]
Missing = Annotated[list[str] | dict[str, list[str]], BeforeValidator(_marks_as_text)]


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class Limits:
    """The largest table that is read. A damaged or hostile file is refused before it fills the memory."""

    cells: Count = 500_000_000  # rows × columns of a table that is held in memory
    columns: Count = 50_000
    cell_length: Count = 1_000_000  # characters
    sheet_cells: Count = 50_000_000  # from A1 to the last cell with a value, empty ones included
    unpacked_bytes: Count = 2_000_000_000  # of a gzip file or a workbook


NO_LIMITS = Limits(*[2**60] * 5)


@dataclass(frozen=True)
class Dialect:
    """How a file is written. None leaves the choice to the file's content."""

    header: bool | None = None
    delimiter: Delimiter | None = None
    decimal: Decimal | None = None
    day_first: bool | None = None
    sheet: str | None = None
    encoding: Encoding | None = None
    skip_rows: Lines | None = None
    missing: Missing | None = None
    limits: Limits | None = None


@dataclass(frozen=True)
class Rules:
    """What cells mean. A run keeps the rules that it was trained with, so a better rule never changes its inputs."""

    typed_cells: bool = True  # else a Parquet, JSON or workbook cell is read from its text, and merges are ignored
    percent_as_fraction: bool = True  # else 12% is 12
    more_notations: bool = True  # currency codes, zone names, times of day, and dates with points and the month first
    first_year: int | None = None  # of the century that two-digit years fall in; None lets each column decide
    truth_values: bool = True  # True, yes and 1 are one category
    signs_as_categories: bool = True  # `-` beside `+` is a category, and not a missing cell
    strict_layout: bool = True  # second headers, headerless text and saved indices are noticed; `#3` is no comment
    folds_case: bool = True  # Gold and gold are one category, class or group, and one word in every script
    reads_zones: bool = True  # else a time's offset from UTC is dropped
    reads_currencies: bool = True  # else an amount's currency is dropped
    orders_series: bool = True  # a table that is a time series is split by time, and not at random
    levels_series: bool = True  # series of any size keep their precision, and their intervals follow their level
    finds_counts: bool = True  # else few whole numbers are classes
    learns_effects: bool = True  # else all but a column's 256 commonest categories are one
    mends_utf_8: bool = True  # else one stray byte makes the whole file Windows-1252
    limits_size: bool = True  # else no `Limits` hold for the training file
    default_encoding: str | None = None  # of a file that fits no known encoding; None refuses it


@dataclass(frozen=True)
class TimeZone:
    """The zone that a column's times are converted to, which is the commonest one in the training file."""

    offset: float  # from UTC, in seconds
    is_only_one: bool  # but for summer time, so that a time without a zone is in this one


@dataclass(frozen=True)
class Conventions:
    """What the training file showed and a `Dialect` has no place for. Further files are read the same way."""

    first_years: tuple[tuple[str, int], ...] = ()  # by column, the start of the century of its two-digit years
    dotted_day_first: bool = True  # 03.04.2024 is in April
    skipped_rows: tuple[str, ...] = ()  # digests of the rows that `skip_rows` skipped
    clocks: dict[str, TimeZone] = field(default_factory=dict)  # of the columns whose times have a zone, by their keys
    currencies: dict[str, list[str | None]] = field(default_factory=dict)  # likewise. None: an amount without one
