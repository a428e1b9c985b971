"""All that the reader is told about one file, and what it reports back."""

from collections.abc import Collection
from dataclasses import dataclass, field

from runner.aliases import Note
from runner.errors import DataError
from runner.tables.raw_table import column_key
from runner.tables.settings import Conventions, Dialect, Limits, Rules

_QUOTED_CHARACTERS = 60


@dataclass
class Report:
    """Lines for the user, each once. Warnings are also shown under --quiet."""

    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def note(self, message: str) -> None:
        if message not in self.notes:
            self.notes.append(message)

    def warn(self, message: str) -> None:
        if message not in self.warnings:
            self.warnings.append(message)


@dataclass(frozen=True)
class ReadOptions:
    """How to read a table."""

    dialect: Dialect = field(default_factory=Dialect)  # as the user gave it
    rules: Rules = field(default_factory=Rules)
    expected: Collection[str] = ()  # names that tell the header from a title, and one sheet from another
    trained: Dialect = field(default_factory=Dialect)  # of the run's training file, for what this one doesn't show
    conventions: Conventions = field(default_factory=Conventions)
    report: Report = field(default_factory=Report)
    progress: Note = lambda text: None
    may_have_totals: bool = True  # in its last row

    @property
    def limits(self) -> Limits:
        return self.dialect.limits or self.trained.limits or Limits()

    @property
    def is_training_file(self) -> bool:
        return self.trained.header is None

    def missing_marks(self) -> dict[str | None, list[str]]:
        """Return the user's marks of a missing cell by column, with those for every column under None."""
        marks: dict[str | None, list[str]] = {}
        for given in (self.trained.missing or [], self.dialect.missing or []):
            for column, words in given.items() if isinstance(given, dict) else [(None, given)]:
                marks[column] = list(dict.fromkeys([*marks.get(column, ()), *words]))
        return marks

    def marks_of(self, column: str) -> list[str]:
        """Return the user's marks of a missing cell in one column."""
        given = self.missing_marks().items()
        return [mark for key, marks in given if key is None or column_key(key) == column_key(column) for mark in marks]

    def require_within(self, limit: str, size: int, finding: str) -> None:
        """Refuse a size above one of the `Limits`. `finding` says what is too large, and where."""
        allowed = getattr(self.limits, limit)
        if size > allowed:
            raise DataError(f"{finding}. The limit is {allowed:,}; data.limits.{limit} raises it.")


def quote(cell: object) -> str:
    """Return a cell for a message: in quotes, and cut short."""
    text = str(cell)
    return repr(text) if len(text) <= _QUOTED_CHARACTERS else f"{text[:_QUOTED_CHARACTERS]!r}..."
