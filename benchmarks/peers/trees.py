"""CatBoost and LightGBM with their defaults: fit train.csv, and predict test.csv in the form of `runner predict`."""

import sys

import catboost
import lightgbm
import pandas as pd

target, task = sys.argv[1:]
has_classes = task == "classification"
train = pd.read_csv("train.csv", dtype={target: str if has_classes else float})
y = train.pop(target)
rows = pd.concat([train, pd.read_csv("test.csv")])
rows.columns = [f"column_{index}" for index in range(rows.shape[1])]  # LightGBM refuses some names
categories = list(rows.select_dtypes(exclude="number"))
rows[categories] = rows[categories].fillna("").astype(str).astype("category")

models = {
    "catboost": (catboost.CatBoostClassifier if has_classes else catboost.CatBoostRegressor)(
        cat_features=categories, verbose=False, allow_writing_files=False
    ),
    "lightgbm": (lightgbm.LGBMClassifier if has_classes else lightgbm.LGBMRegressor)(verbose=-1),
}
for name, model in models.items():
    model.fit(rows[: len(y)], y)
    if has_classes:
        found = pd.DataFrame(model.predict_proba(rows[len(y) :]), columns=model.classes_).add_prefix("probability_")
    else:
        found = pd.DataFrame({"prediction": model.predict(rows[len(y) :])})
    found.to_csv(f"{name}.csv", index=False)
