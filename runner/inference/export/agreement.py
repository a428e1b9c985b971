"""Writing a file, loading it in its own runtime, and comparing what it gives with what the run gives."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import tensorflow as tf

from runner.aliases import Array
from runner.data.spec import UNNAMED
from runner.errors import RunnerError, UsageError, first_lines
from runner.inference.export.formats.base import ExportError, Format
from runner.inference.export.servable import Servable
from runner.inference.predictor import titled

# What a model raises on inputs that it can't take.
MODEL_ERRORS = (ArithmeticError, LookupError, NotImplementedError, TypeError, ValueError, tf.errors.OpError)

# Of a probability, of a target's standard deviation, or of another output's largest value. Runtimes round differently.
_TOLERANCE, _HALF_PRECISION_TOLERANCE = 1e-3, 0.1
_ROUNDING = 1e-5  # of the value itself, which may be far larger than its spread


@dataclass(frozen=True)
class Agreement:
    """The outcome of a check that a file has passed."""

    rows: int = 0
    difference: float = 0.0  # the largest
    unchecked: str | None = None  # why no values were compared, if none were


def write_checked(form: Format, servable: Servable, path: Path) -> Agreement:
    """Write the file, and raise `ExportError` unless it loads and gives what the run does."""
    with _explained(f"the model can't be written as {form.name}"):
        form.write(servable, path)
    with _explained(f"{form.runtime} can't load it"):
        run = form.load(servable, path)
    examples = form.inputs(servable).examples
    if examples is None:
        return Agreement(unchecked="there are no examples of its inputs")
    try:
        expected, again = servable.expected(), servable.expected()
    except (UsageError, *MODEL_ERRORS):
        return Agreement(unchecked="the model doesn't take made-up inputs")
    with _explained(f"{form.runtime} can't run it"):
        found = {name: np.asarray(each) for name, each in run(examples).items()}
    for name, values in found.items():
        if values.shape != expected[name].shape:
            raise ExportError(f"its {name} has the shape {values.shape}, and the run's {expected[name].shape}")
    if _first_mismatch(servable, again, expected):
        return Agreement(unchecked="the model gives other values at each call")
    if mismatch := _first_mismatch(servable, found, expected):
        raise ExportError(f"in {form.runtime}, {mismatch}")
    gaps = [_gap(values, expected[name]) for name, values in found.items() if values.dtype.kind == "f"]
    return Agreement(len(next(iter(examples.values()))), max((float(each.max(initial=0)) for each in gaps), default=0))


@contextmanager
def _explained(failure: str) -> Iterator[None]:
    try:
        yield
    except (RunnerError, OSError):
        raise
    except Exception as error:  # converters and runtimes raise classes of their own, and plain `Exception`
        raise ExportError(f"{failure}: {first_lines(error)[:300].rstrip('.')}") from error


def _first_mismatch(servable: Servable, found: dict[str, Array], expected: dict[str, Array]) -> str | None:
    """Describe the first value that differs by more than rounding explains."""
    tolerance = _HALF_PRECISION_TOLERANCE if servable.is_half_precision else _TOLERANCE
    for name, values in found.items():
        wanted, target = expected[name], _target_of(name, servable)
        if values.dtype.kind == "f":
            size = np.abs(np.nan_to_num(wanted.astype(float), posinf=0, neginf=0))
            differs = _gap(values, wanted) > tolerance * _scale(servable, target, size) + _ROUNDING * size
        else:
            values, wanted = _as_text(values), _as_text(wanted)
            differs = values != wanted
            if (probabilities := expected.get(titled(target, "probabilities"))) is not None:
                differs &= ~_is_close_call(servable, target, probabilities, tolerance)
        if differs.any():
            at = tuple(np.argwhere(differs)[0].tolist())
            return f"its {name} at {list(at)} is {values[at]}, where the run gives {wanted[at]}"
    return None


def _target_of(result: str, servable: Servable) -> str:
    return next((name for name in servable.targets if result == titled(name, "prediction")), UNNAMED)


def _scale(servable: Servable, name: str, size: Array) -> Array | float:
    target = servable.targets.get(name)
    if target is None or target.task == "custom":
        return float(size.max(initial=0))
    if target.log_mean:
        return size
    return max(target.std) if target.std else max(1.0, float(size.max(initial=0)))


def _is_close_call(servable: Servable, name: str, probabilities: Array, tolerance: float) -> Array:
    """Return where rounding may rightly change the label."""
    target, threshold = servable.targets[name], servable.predictor.postprocessing.thresholds.get(name, 0.5)
    if target.is_multiclass:
        probabilities = probabilities / threshold / (probabilities / threshold).sum(-1, keepdims=True)
        return np.asarray(np.diff(np.sort(probabilities)[..., -2:])[..., 0] < 2 * tolerance)
    positive = probabilities[..., 1] if target.is_binary else probabilities
    return np.asarray(np.abs(positive - threshold) < tolerance)


def _gap(found: Array, expected: Array) -> Array:
    """Return the absolute differences: 0 where both are NaN or the same infinity, and infinity where one is."""
    found, expected = found.astype(float), expected.astype(float)
    is_same = (found == expected) | (np.isnan(found) & np.isnan(expected))
    with np.errstate(invalid="ignore"):
        return np.where(is_same, 0, np.nan_to_num(np.abs(found - expected), nan=np.inf))


def _as_text(values: Array) -> Array:
    return np.asarray(np.vectorize(tf.compat.as_str_any, otypes=[object])(values))
