"""The settings that say how a file is written, for where the file itself can't."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";", "point": "."}
_by_name = BeforeValidator(lambda value: _NAMES.get(value, value) if isinstance(value, str) else value)

Delimiter = Annotated[str, Field(min_length=1, max_length=1), _by_name]
Decimal = Annotated[Literal[".", ","], _by_name]


@dataclass(frozen=True)
class Dialect:
    """None leaves the choice to the file's content."""

    header: bool | None = None
    delimiter: Delimiter | None = None
    decimal: Decimal | None = None
    day_first: bool | None = None
    sheet: str | None = None
