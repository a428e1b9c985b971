"""`Run.predict`, `Run.evaluate` and `train(data=...)` against the commands."""

import json
import pickle
import shutil
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import runner
from runner.inference import loaded
from runner.tables.frames import as_frame
from tests.helpers import assert_same_run, blobs, cli, resume, train, train_on
from tests.tables import as_csv, sales, save

ROWS, NEW = sales(200), sales(30, seed=1)
PRICE = {"data": {"name": "table", "target": "price"}, "model": "mlp", "training": {"epochs": 3, "batch_size": 32}}


def test_every_kind_of_input_gives_what_the_commands_give(monkeypatch):
    run = train(PRICE, data=pd.DataFrame(ROWS))
    assert_same_run(run, train(PRICE, f"data.path={save('sales.csv', as_csv(ROWS))}"))
    save("new.csv", as_csv(NEW))
    assert cli("predict", run.path, "new.csv", "--interval", 0.8, "-o", "p.parquet").exit_code == 0
    expected, scores = pl.read_parquet("p.parquet"), json.loads(cli("evaluate", run.path, "new.csv", "--json").stdout)
    loads, load = [], loaded.load_predictor
    monkeypatch.setattr(loaded, "load_predictor", lambda *given, **options: loads.append(1) or load(*given, **options))

    frame = pd.DataFrame(NEW, index=[f"row {number}" for number in range(30, 0, -1)]).astype({"town": "category"})
    for rows in (NEW, pl.DataFrame(NEW), frame.to_numpy(), "new.csv", Path("new.csv")):
        assert_frame_equal(run.predict(rows, 0.8), expected)
        assert run.evaluate(rows) == pytest.approx(scores)
    found = run.predict(frame, interval=0.8)
    assert found.index.equals(frame.index)
    assert found.to_dict("list") == expected.to_dict(as_series=False)
    assert run.predict(NEW[3])["prediction"].item() == pytest.approx(expected["prediction"][3], rel=1e-5)
    assert run.evaluate() == pytest.approx(run.stats["test"])
    assert len(loads) == 1

    resume(run, "training.epochs=6")
    assert not run.predict(NEW)["prediction"].equals(expected["prediction"])
    assert pickle.loads(pickle.dumps(run)).path == run.path
    with pytest.raises(runner.DataError, match="no column 'area'"):
        run.predict(frame.drop(columns="area"))
    with pytest.raises(runner.DataError, match="needs these columns: sold, town"):
        run.predict(np.zeros((2, 2)))


@pytest.mark.parametrize("labels", [(False, True), (3, 10), ("01", "02")])
def test_labels_come_back_in_their_own_type(labels):
    frame = pd.DataFrame({"x": np.linspace(-1, 1, 100)})
    frame["y"] = [labels[int(each > 0)] for each in frame["x"]]
    config = {"data": {"target": "y"}, "model": "mlp", "optimizer": {"learning_rate": 0.05}, "training": {"epochs": 5}}
    assert (train(config, data=frame).predict(frame)["prediction"] == frame["y"]).mean() > 0.8


@pytest.mark.parametrize("settings", [(), ("cross_validation.folds=2",)], ids=["one run", "folds"])
@pytest.mark.slow
def test_a_run_keeps_its_frame_wherever_it_goes(settings):
    whole = train(PRICE, *settings, data=pl.DataFrame(ROWS))
    shutil.move(train(PRICE, *settings, data=pl.DataFrame(ROWS), pause_at_step=4).path, "moved")
    fork, again = resume("moved", into="fork"), train("moved/config.yaml")
    digests = [run.stats["weights_sha256"] for run in (resume("moved"), fork, again)]
    assert digests == [whole.stats["weights_sha256"]] * 3
    shutil.rmtree("moved")
    assert fork.evaluate() == again.evaluate() == whole.evaluate()


def test_a_forecast_from_a_frame_with_times_as_its_index():
    times = pd.date_range(end="2024-10-27 01:00", periods=200, freq="h", tz="Europe/Berlin", name="when")
    frame = pd.DataFrame({"load": np.sin(np.arange(200) / 4), "meter": 7}, times)
    data = {"name": "series", "time": "when", "target": "load", "id": "meter", "horizon": 2, "lookback": 12}
    found = train({"data": data, "model": "forecaster"}, "training.epochs=1", "model.blend=[]", data=frame).predict(
        frame
    )
    assert list(found) == ["meter", "when", "prediction"]
    assert found["when"].tolist() == [times[-1] + pd.Timedelta(hours=ahead) for ahead in (1, 2)]
    assert found["meter"].tolist() == [7, 7]


def test_arrays():
    x, y = blobs()
    run = train_on(runner.Data(train=(x, y * 10)))
    np.savez("new.npz", x=x, y=y * 10)
    assert_frame_equal(run.predict(x), run.predict("new.npz"))
    assert run.predict(pd.DataFrame(x))["prediction"].tolist() == run.predict(x.tolist())["prediction"].to_list()
    assert run.evaluate((x, y * 10)) == json.loads(cli("evaluate", run.path, "new.npz", "--json").stdout)
    with pytest.raises(runner.DataError, match=r"the model takes \(5,\)"):
        run.predict(x[:, :3])


def test_the_types_of_pandas_are_kept():
    frame = pd.DataFrame(
        {
            "whole": pd.array([1, None], "Int64"),
            "truth": pd.array([True, None], "boolean"),
            "text": pd.array(["a", None], "string"),
            "mixed": [1.5, "-"],
            "bins": pd.cut([1, 3], [0, 2, 4]),
            "when": pd.to_datetime(["2024-03-09 14:30+01:00", None]),
            "span": pd.to_timedelta([90, None], "s"),
            0: [0.5, np.nan],
        }
    )
    first, second = as_frame(frame).rows()
    assert (*first[:5], first[5].replace(tzinfo=None)) == (1, True, "a", "1.5", "(0, 2]", datetime(2024, 3, 9, 14, 30))
    assert (first[6].total_seconds(), first[7]) == (90, 0.5)
    assert second == (None, None, None, "-", "(2, 4]", None, None, None)
