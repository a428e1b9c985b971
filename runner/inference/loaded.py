"""A run's model kept in memory, behind `Run.predict` and `Run.evaluate`."""

import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from runner.aliases import JsonObject
from runner.config.paths import expand_home
from runner.display.console import progress_console
from runner.display.live.reporter import Reporter
from runner.inference.blend import load_predictor
from runner.inference.chat import sampling_for
from runner.inference.evaluate import Extras, evaluate
from runner.inference.inputs import GivenRows, read_blocks
from runner.inference.predict import BlockPredictor, NoRowError
from runner.inference.predictor import titled
from runner.rundir.folder import RunFolder
from runner.tables.frames import as_frame, is_pandas, to_pandas

if TYPE_CHECKING:
    from runner.inference.chat.replies import Replier


class LoadedRun:
    """The model at one choice of checkpoint. It shows warnings, each of them once, and nothing else."""

    def __init__(self, folder: RunFolder, checkpoint: str | int) -> None:
        runs = [folder, *folder.inner()]
        self._watched = [path for run in runs for path in (run.record_file, run.checkpoints.folder, run.blend_file)]
        self._stamps = _stamps(self._watched)
        self._predictor = load_predictor(folder, checkpoint, with_optimizer=True)
        self._reporter = Reporter(progress_console())
        self._block_predictors: dict[tuple[float | None, ...], BlockPredictor] = {}

    def is_current(self) -> bool:
        """Whether the run has not trained on since the model was loaded."""
        return _stamps(self._watched) == self._stamps

    def predict(
        self,
        rows: object,
        interval: float | None,
        quantiles: Sequence[float],
        overrides: Sequence[str],
        explain: bool,
        **options: float | None,
    ) -> object:
        """Return what `runner predict` would write: as a frame or, if it doesn't fit one, as a dict of arrays."""
        if sampling := sampling_for(self._predictor, [interval, explain, *quantiles], **options):
            replies = self._replier.frame(_source(rows), (), overrides, sampling)
            return to_pandas(replies, rows.index) if is_pandas(rows) else replies
        if (key := (interval, *quantiles)) not in self._block_predictors:
            self._block_predictors[key] = BlockPredictor(self._predictor, interval, self._reporter.warn, quantiles)
        block_predictor = self._block_predictors[key]
        block_predictor = block_predictor.explaining(self._reporter.progress) if explain else block_predictor
        blocks = list(read_blocks(_source(rows), self._predictor, (), overrides, self._reporter))
        try:
            frame = pl.concat(block_predictor.frames(blocks))
        except NoRowError:
            return block_predictor.arrays(blocks)
        targets = self._predictor.spec.targets.items()
        frame = frame.with_columns(
            _typed_labels(frame[titled(name, "prediction")], tuple(target.names))
            for name, target in targets
            if target.task == "classification"
        )
        is_forecast = blocks[0].rows_each is not None
        if is_forecast and isinstance(_source(rows), GivenRows):
            given = as_frame(rows, blocks[0].kept).schema
            frame = frame.with_columns(_like(frame[name], given[name]) for name in blocks[0].kept if name in given)
        if not is_pandas(rows):
            return frame
        return to_pandas(frame, None if is_forecast else rows.index)

    @cached_property
    def _replier(self) -> "Replier":
        from runner.inference.chat.replies import Replier
        from runner.inference.chat.tuned import TunedModel

        return Replier(TunedModel(self._predictor, self._reporter))

    def evaluate(self, rows: object, split: str | None, overrides: Sequence[str], extras: Extras) -> JsonObject:
        """Return what `runner evaluate --json` would print."""
        source = None if rows is None else _source(rows)
        evaluation = evaluate(self._predictor, source, split, overrides, self._reporter, extras)
        return evaluation.to_json(extras.intervals, extras.baselines)


def _source(rows: object) -> Path | GivenRows:
    return expand_home(rows) if isinstance(rows, str | os.PathLike) else GivenRows(rows)


def _stamps(paths: list[Path]) -> list[int]:
    return [path.stat().st_mtime_ns for path in paths if path.exists()]


def _typed_labels(labels: pl.Series, classes: tuple[str, ...]) -> pl.Series:
    """Return labels as numbers or truth values if all the classes are such, so that they equal the user's own."""
    if {each.lower() for each in classes} == {"true", "false"}:
        return labels.str.to_lowercase() == "true"
    return labels.cast(_type_of(classes))


@lru_cache(maxsize=64)
def _type_of(classes: tuple[str, ...]) -> type[pl.DataType]:
    names = pl.Series(classes)
    whole, numbers = names.cast(pl.Int64, strict=False), names.cast(pl.Float64, strict=False)
    if whole.cast(pl.String).equals(names):
        return pl.Int64
    is_plain = (numbers.cast(pl.String) == names) | (whole.cast(pl.String) == names)
    return pl.Float64 if is_plain.fill_null(False).all() else pl.String


def _like(text: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Return a forecast's IDs or times in the type that the history has them in, if they fit it."""
    with suppress(pl.exceptions.PolarsError):
        if isinstance(dtype, pl.Datetime):
            return text.str.to_datetime(time_unit=dtype.time_unit, time_zone=dtype.time_zone)
        return text.cast(dtype)
    return text
