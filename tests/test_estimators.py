"""The estimators for scikit-learn. Its own checks, which take minutes, are in extras/."""

import gc
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import runner


def test_a_regressor_works_in_a_cross_validated_pipeline_and_keeps_each_run():
    pipeline = make_pipeline(StandardScaler(), runner.TabularRegressor("quick", run_dir="run"))
    assert cross_val_score(pipeline, *load_diabetes(return_X_y=True), cv=2).mean() > 0.4
    assert [runner.load_run(each).status for each in sorted(Path().iterdir())] == ["completed"] * 2


def test_a_classifier_takes_a_frame_and_its_pickle_outlives_it():
    generator = np.random.default_rng(0)
    frame = pd.DataFrame({"plan": generator.choice(["a", "b"], 200), "age": generator.normal(size=200)})
    y = np.where((frame["plan"] == "a") & (frame["age"] > 0), "stays", "goes")
    fitted = runner.TabularClassifier("quick").fit(frame, y)
    assert fitted.score(frame, y) > 0.95
    shares, packed, folder = fitted.predict_proba(frame), pickle.dumps(fitted), fitted.run_.path
    del fitted
    gc.collect()
    assert not folder.exists()
    again = pickle.loads(packed)
    assert np.array_equal(again.predict_proba(frame), shares)
    with pytest.raises(ValueError, match="feature names"):
        again.predict(frame.rename(columns={"age": "years"}))
