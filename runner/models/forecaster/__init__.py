"""A model for series: a classical forecast, and learned corrections to it."""

from __future__ import annotations

from dataclasses import fields
from typing import TYPE_CHECKING

from runner.config.schema import Natural
from runner.data.sources.series.layout import Layout
from runner.data.spec import DataSpec
from runner.errors import bad_setting
from runner.models.parts import model_input
from runner.plugins.registry import register_model

if TYPE_CHECKING:
    import keras


@register_model("forecaster")
def forecaster(spec: DataSpec, units: Natural = 32) -> keras.Model:
    """For a series: a forecast from its level, trend and season, corrected by a linear map and a small network."""
    import keras

    from runner.models.forecaster.network import forecast

    if set(spec.info) != {each.name for each in fields(Layout)}:
        raise bad_setting(("model", "name"), "forecaster needs the data source `series`. For a table, try tabular.")
    inputs = model_input(spec)
    return keras.Model(inputs, forecast(inputs, Layout(**spec.info), units))
