"""What `runner init` writes for a series."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, cast

from runner.aliases import JsonObject
from runner.config.yaml_io import dump_inline
from runner.data.columns.recipe import ColumnsRecipe, column_lines
from runner.data.prepare import PreparedData
from runner.data.recipe import InitRequest, fill_in
from runner.plugins.registry import register_recipe

if TYPE_CHECKING:
    from runner.data.sources.series.preprocessor import SeriesPreprocessor

# Below so many windows: the batch size, the epochs, and the most steps of each.
_PLANS = {1_000: (16, 20, 120), 20_000: (32, 10, 130), 100_000: (128, 6, 170), math.inf: (192, 5, 250)}


@register_recipe("series")
class SeriesRecipe(ColumnsRecipe):
    """The model `forecaster`, for a table that is given with a horizon."""

    rank = 1

    def claims(self, request: InitRequest) -> bool:
        return request.horizon is not None and super().claims(request)

    def source_settings(self, request: InitRequest) -> JsonObject:
        if not request.time:  # the dates are across the header, or `data.time` names their column
            targets = {"target": list(request.targets)} if request.targets else {}
            return {"path": request.path, **targets, "horizon": request.horizon}
        time = request.time[0] if len(request.time) == 1 else list(request.time)
        return super().source_settings(request) | {"time": time, "horizon": request.horizon}

    def data_lines(self, data: PreparedData, given: JsonObject) -> list[str]:
        series = cast("SeriesPreprocessor", data.source.preprocessor)
        window, roles = series.encoder.window, series.roles
        lines = [
            f"horizon: {window.horizon}  # steps to forecast; the rows come {series.encoder.calendar.describe()}",
            f"lookback: {given.get('lookback', 'auto')}  # steps to forecast from: {window.lookback}",
            f"season: {given.get('season', 'auto')}  # steps after which the values repeat: {window.season}",
        ]
        if roles.ids:
            lines.append(f"id: {dump_inline(roles.ids if len(roles.ids) > 1 else roles.ids[0])}")
        if series.table.encoder.features:
            comment = "columns whose future is known, such as holidays or prices"
            lines.append(f"known: {dump_inline(roles.known)}  # {comment}")
        kinds = ({} if roles.time.parts else {roles.time.name: roles.time.kind}) | series.table.kinds
        return [*lines, *column_lines(series.table, kinds, "number or category; the time is a date or a number", given)]

    def training(self, data: PreparedData) -> str:
        """Windows overlap, so an epoch needn't see all of them, and a few passes are enough."""
        windows = data.rows["train"] or 0
        batch_size, epochs, most_steps = next(each for most, each in _PLANS.items() if windows < most)
        batches = math.ceil(windows / batch_size)
        steps = math.ceil(batches / math.ceil(batches / most_steps))  # so that a pass is cut into equal epochs
        template = Path(__file__).with_name("series.yaml")
        return fill_in(template, batch_size=batch_size, epochs=epochs, steps_per_epoch=steps)
