"""Which commented config suits some data, and the values that fill it in.

A kind of data adds a YAML file to this folder, and a function to `_CHOOSERS` that returns its `Template` or None.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from runner.cli.starters import series, table, text
from runner.data.prepare import PreparedData

_FEW_ROWS, _MANY_ROWS = 2_000, 20_000


@dataclass(frozen=True)
class Template:
    """A YAML file of this folder, and the values of its `{fields}` other than `name` and `data`."""

    file: str
    values: Mapping[str, object] = field(default_factory=dict)

    def filled(self, name: str, data: str) -> str:
        """Return the config, with the run's name and the lines of its `data` section."""
        return Path(__file__).with_name(self.file).read_text().format(name=name, data=data, **self.values)


def template_for(data: PreparedData) -> Template:
    """Return the first template that suits the data."""
    return next(filter(None, (choose(data) for choose in _CHOOSERS)))


def _for_images(data: PreparedData) -> Template | None:
    return Template("images.yaml", {"batch_size": 32}) if len(data.spec.input_shape) == 3 else None


def _for_vectors(data: PreparedData) -> Template:
    rows = data.rows["train"] or 0
    return Template("vectors.yaml", {"batch_size": 32 if rows < _FEW_ROWS else 64 if rows < _MANY_ROWS else 128})


def _for_text(data: PreparedData) -> Template | None:
    return Template(*text.file_and_settings(data)) if text.has_text(data) else None


def _for_table(data: PreparedData) -> Template | None:
    return Template("table.yaml", table.settings_for(data)) if data.spec.preprocessor == "table" else None


def _for_series(data: PreparedData) -> Template | None:
    return Template("series.yaml", series.settings_for(data)) if data.spec.preprocessor == "series" else None


_CHOOSERS: tuple[Callable[[PreparedData], Template | None], ...] = (
    _for_text,
    _for_table,
    _for_series,
    _for_images,
    _for_vectors,
)
