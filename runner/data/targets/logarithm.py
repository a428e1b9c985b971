"""`data.target_transform: log`: learning a positive target's logarithm."""

from dataclasses import replace

import numpy as np

from runner.aliases import Array
from runner.data.spec import Target
from runner.errors import DataError

SETTING = ("data", "target_transform")
_STRONG_SKEW = 1.5


def with_logarithm(target: Target, y: Array) -> Target:
    """Return the target that learns the standardised logarithms of these training values."""
    logs = np.log(y.reshape(-1, target.outputs), dtype=float)
    std = tuple(each or 1.0 for each in logs.std(axis=0).tolist())
    return replace(target, log_mean=tuple(logs.mean(axis=0).tolist()), std=std)


def require_positive(y: Array, subject: str) -> None:
    """Refuse values that have no logarithm."""
    if count := int(np.count_nonzero(y <= 0)):
        raise DataError(
            f"{subject} has {count:,} of {y.size:,} values at or below 0, the lowest being {y.min():g}, and "
            "data.target_transform is log. Train without that setting, or on values that are all above 0."
        )


def suits_logarithm(y: Array) -> bool:
    """Whether the values are positive, with a long tail of large ones that their logarithms don't have."""
    if y.size < 3 or y.min() <= 0 or y.min() == y.max():
        return False
    skew = _skewness(y.astype(float))
    return skew > _STRONG_SKEW and abs(_skewness(np.log(y, dtype=float))) < skew / 2


def _skewness(values: Array) -> float:
    return float((((values - values.mean()) / values.std()) ** 3).mean())
