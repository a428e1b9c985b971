"""Forecast a long table of id, date and value with one of statsforecast's models, a process for each core.

Usage: statsforecast_models.py MODEL HISTORY HORIZON SEASON OUTPUT
"""

import sys

import pandas as pd
from statsforecast import StatsForecast, models


def main(model: str, history: str, horizon: str, season: str, output: str) -> None:
    rows = pd.read_csv(history)
    rows = pd.DataFrame({"unique_id": rows["id"], "ds": rows.groupby("id").cumcount(), "y": rows["value"]})
    forecaster = StatsForecast([getattr(models, model)(season_length=int(season), alias="prediction")], 1, n_jobs=-1)
    found = forecaster.forecast(df=rows, h=int(horizon), level=[90])
    names = {"unique_id": "id", "prediction-lo-90": "lower", "prediction-hi-90": "upper"}
    found.rename(columns=names).to_csv(output, index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
