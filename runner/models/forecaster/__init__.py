"""A model for series: a blend of classical forecasts and of networks that correct them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Literal

from runner.config.schema import Count, Natural, one_or_many
from runner.data.loading import refits
from runner.data.sources.series.layout import Layout
from runner.data.spec import DataSpec
from runner.errors import bad_setting
from runner.models.parts import model_input
from runner.plugins.registry import register_model

if TYPE_CHECKING:
    import keras

Members = Annotated[Sequence[Literal["smoothing", "seasonal_naive", "network"]], one_or_many]


@register_model("forecaster")
@refits
def forecaster(
    spec: DataSpec,
    units: Natural = 32,
    blend: Members = ("smoothing", "seasonal_naive", "network"),
    width: Count = 128,
) -> keras.Model:
    """For a series: a corrected decomposition, blended with exponential smoothing, the last season and networks."""
    from runner.models.forecaster.blend import Forecaster

    if spec.preprocessor != "series":
        raise bad_setting(("model", "name"), "forecaster needs the data source `series`. For a table, try tabular.")
    return Forecaster(model_input(spec), Layout(**spec.info), list(dict.fromkeys(blend)), units, width).model()
