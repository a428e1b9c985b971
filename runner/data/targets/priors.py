"""How common each class is in the training rows, for a model on text to start from.

Without that, its first steps push every term they meet towards the commonest class, and a rare term stays there.
"""

from dataclasses import replace

import numpy as np

from runner.aliases import Array
from runner.data.spec import DataSpec, Target
from runner.data.splits import ArraySplit, Splits
from runner.data.targets.soft_labels import hard_labels

_KEY = "priors"  # in `DataSpec.preprocessing`


def with_priors(spec: DataSpec, splits: Splits) -> DataSpec:
    """Add what `prior_logits` gives, if the data is a table with text."""
    train = splits["train"]
    if spec.preprocessor != "table" or not spec.text_inputs or not isinstance(train, ArraySplit):
        return spec
    y = replace(train, arrays=train.arrays | {"x": {}}).take(slice(None))["y"]
    found = {name: _logits(each, y[name]) for name, each in spec.targets.items() if each.task == "classification"}
    return replace(spec, preprocessing=spec.preprocessing | {_KEY: found})


def prior_logits(spec: DataSpec) -> dict[str, list[float]]:
    """Return, by target, the outputs that predict each class's share of the training rows."""
    return dict(spec.preprocessing.get(_KEY, {}))


def _logits(target: Target, y: Array) -> list[float]:
    logs = np.log1p(np.bincount(hard_labels(target, y).astype(int).ravel(), minlength=max(2, target.outputs)))
    return [float(each) for each in (np.diff(logs) if target.is_binary else logs - logs.mean())]
