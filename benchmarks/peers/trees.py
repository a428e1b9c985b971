"""Other tools for tables: fit train.csv, and predict test.csv in the form of `runner predict`.

python trees.py TARGET TASK PEER SECONDS
"""

import itertools
import sys
import tempfile
import time

import numpy as np
import pandas as pd

target, task, peer, seconds = sys.argv[1:]
has_classes = task == "classification"
train = pd.read_csv("train.csv", dtype={target: str if has_classes else float})
y = train.pop(target)
classes = np.unique(y)
rows = pd.concat([train, pd.read_csv("test.csv")], ignore_index=True)
rows.columns = [f"column_{index}" for index in range(rows.shape[1])]  # LightGBM refuses some names
categories = list(rows.select_dtypes(exclude="number"))
rows[categories] = rows[categories].fillna("").astype(str).astype("category")
x, new = rows[: len(y)], rows[len(y) :]


def predictions(model):
    if not has_classes:
        return pd.DataFrame({"prediction": model.predict(new)})
    return pd.DataFrame(model.predict_proba(new), columns=model.classes_).reindex(columns=classes, fill_value=0)


def new_catboost(**settings):
    import catboost

    kind = catboost.CatBoostClassifier if has_classes else catboost.CatBoostRegressor
    return kind(cat_features=categories, verbose=False, allow_writing_files=False, **settings)


def catboost():
    return predictions(new_catboost().fit(x, y))


def lightgbm():
    from lightgbm import LGBMClassifier, LGBMRegressor

    return predictions((LGBMClassifier if has_classes else LGBMRegressor)(verbose=-1).fit(x, y))


def bagged_catboost():
    """The mean of as many folds as begin in time, each stopped early on its own held-out rows."""
    from sklearn.model_selection import RepeatedKFold, RepeatedStratifiedKFold

    end = time.monotonic() + float(seconds)
    folds = (RepeatedStratifiedKFold if has_classes else RepeatedKFold)(n_splits=8, n_repeats=100, random_state=0)
    found = []
    for seed, (fit, out) in enumerate(itertools.takewhile(lambda _: time.monotonic() < end, folds.split(x, y))):
        model = new_catboost(iterations=5000, learning_rate=0.05, early_stopping_rounds=100, random_seed=seed)
        found.append(predictions(model.fit(x.iloc[fit], y.iloc[fit], eval_set=(x.iloc[out], y.iloc[out]))))
    return sum(found) / len(found)


def autogluon():
    """Its best preset without stacking, for which a minute is too short."""
    from autogluon.tabular import TabularPredictor

    kind = "regression" if not has_classes else "binary" if len(classes) == 2 else "multiclass"
    with tempfile.TemporaryDirectory() as folder:
        model = TabularPredictor("y", kind, "log_loss" if has_classes else "rmse", folder, verbosity=0)
        limits = {"time_limit": float(seconds), "dynamic_stacking": False, "num_stack_levels": 0}
        model.fit(x.assign(y=y), presets="best_quality", **limits)
        return model.predict_proba(new) if has_classes else pd.DataFrame({"prediction": model.predict(new)})


PEERS = {each.__name__: each for each in (catboost, lightgbm, bagged_catboost, autogluon)}
PEERS[peer]().add_prefix("probability_" if has_classes else "").to_csv(f"{peer}.csv", index=False)
