"""Working out the task from the targets, and turning labels into what the losses take."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from runner.aliases import Array
from runner.config.schema import Task, TrainingSettings
from runner.data.spec import Classes, DataSpec, Target, for_target
from runner.data.splits import ArraySplit, Splits
from runner.data.targets.logarithm import require_positive
from runner.data.targets.soft_labels import as_distribution, hard_labels, has_fractions, is_distribution
from runner.errors import DataError, bad_setting, suggest

_FEW_VALUES = 20
_ROWS_PER_CLASS = 5
_YES = {"true", "t", "yes", "y", "positive", "pos", "+", "ja", "oui", "si", "sí", "sim", "да", "wahr", "vrai"}
_NO = {"false", "f", "no", "n", "negative", "neg", "-", "nein", "non", "não", "нет", "falsch", "faux"}
_FOR_VALUES = {
    *("mae", "mse", "rmse", "mape", "msle", "r2", "r2score", "huber", "logcosh", "logcosherror"),
    *("meanabsoluteerror", "meansquarederror", "rootmeansquarederror"),
    *("meanabsolutepercentageerror", "meansquaredlogarithmicerror"),
}
_PRIORS = "priors"  # in `DataSpec.preprocessing`


@dataclass(frozen=True)
class TargetRequest:
    """What the config and the source say about one target."""

    subject: str  # how a message names it
    task: Task | None
    classes: Classes | None
    positive: str | None
    chooses_positive: bool = False  # without `positive`; else it is the second of two classes
    class_rows: Sequence[int] | None = None


def infer_task(y: Array, has_classes: bool) -> Task:
    """Return the task that these training targets suggest."""
    if y.ndim == 2 and is_distribution(y):
        return "classification"
    values = _whole_values(y)
    if y.ndim == 2 and y.shape[1] > 1 and values is not None and set(values.tolist()) <= {0, 1}:
        return "classification" if _is_one_hot(y) else "multilabel"
    if has_classes or y.dtype.kind not in "iuf":
        return "classification"
    if values is None or len(values) < 2:
        return "regression"
    numbered = y.dtype.kind != "f" and values[0] in (-1, 0, 1) and values[-1] - values[0] < 2 * len(values)
    many_of_each = y.size >= _ROWS_PER_CLASS * len(values)
    few = len(values) <= min(_FEW_VALUES, max(2, y.size // 2))
    return "classification" if few or (numbered and many_of_each) else "regression"


def encode_target(splits: dict[str, Array], request: TargetRequest) -> tuple[Target, dict[str, Array]]:
    """Describe a target, and give each split's values as class indices or as numbers."""
    task = request.task or infer_task(np.asarray(splits["train"]), request.classes is not None)
    if request.positive is not None and task != "classification":
        raise bad_setting(("data", "positive"), f"names one of two classes, but the task is {task}.")
    if task == "classification":
        if any(has_fractions(np.asarray(y)) for y in splits.values()):
            return _encode_soft({name: np.asarray(y) for name, y in splits.items()}, request)
        return _encode_classes({name: _as_labels(np.asarray(y), request) for name, y in splits.items()}, request)
    for name, y in splits.items():
        _require_numbers(y, task, f"{request.subject} of the {name} split")
    return describe_numbers(tuple(splits["train"].shape[1:]), task, request), splits


def encode_like(target: Target, y: Array, subject: str) -> Array:
    """Return new targets in the form that a run's own were given."""
    if target.task != "classification":
        _require_numbers(y, target.setting, subject)
        if target.log_mean and not target.is_count:
            require_positive(y, subject)
        return np.asarray(target.standardised(y))
    if has_fractions(y):
        return _soft_columns(y, list(target.classes or ()), subject)
    y, classes = _as_labels(y, TargetRequest(subject, None, None, None)), list(target.classes or ())
    are_indices = y.dtype.kind in "iu" and not isinstance(classes[0], int)
    return _indices(y, list(range(len(classes))) if are_indices else classes, subject)


def with_statistics(target: Target, y: Array, scaled: bool) -> Target:
    """Return the target with the baseline of these training values and, for a scaled regression, their deviation."""
    if target.task == "custom":
        return target
    if target.task == "classification":
        y = hard_labels(target, y)
        return replace(target, baseline=(int(np.bincount(y[y >= 0]).argmax()),))
    values = y.reshape(-1, target.outputs)
    std = tuple(each or 1.0 for each in values.std(axis=0, dtype=float).tolist())
    mean = tuple(values.mean(axis=0, dtype=float).tolist())
    if target.is_count:
        logs = tuple(math.log(each or 1.0) for each in mean)
        return replace(target, baseline=mean, log_mean=logs, std=(1.0,) * target.outputs)
    return replace(target, baseline=mean, std=std if scaled and target.task == "regression" else None)


def describe_numbers(shape: tuple[int | None, ...], task: Task, request: TargetRequest) -> Target:
    """Return a target that is no single class."""
    names = tuple(_listed(request.classes)) if request.classes is not None else None
    outputs = len(names) if names and task == "custom" else (shape[-1] if shape else None) or 1
    return Target("regression" if task == "count" else task, shape, outputs, names, is_count=task == "count")


def describe_classes(classes: list[object], shape: tuple[int | None, ...], subject: str) -> Target:
    """Return a target that is one of these classes, for each row or position."""
    if len(classes) < 2:
        raise DataError(f"{subject} has only one class, {classes[0]!r}, so there is nothing to learn.")
    return Target("classification", shape, 1 if len(classes) == 2 else len(classes), tuple(classes))


def _listed(classes: Classes) -> list[object]:
    return list(range(classes)) if isinstance(classes, int | np.integer) else np.asarray(classes, object).tolist()


def _whole_values(y: Array) -> Array | None:
    """Return the distinct values, if all are whole numbers."""
    if y.dtype.kind not in "biuf":
        return None
    if y.dtype.kind == "f" and not ((y == np.round(y)) & (np.abs(y) < 2.0**53)).all():  # beyond that, all look whole
        return None
    return np.unique(y)


def _is_one_hot(y: Array) -> bool:
    if y.ndim != 2 or y.shape[1] < 2 or y.dtype.kind not in "biuf":
        return False
    return bool(((y == 0) | (y == 1)).all() and (y.sum(axis=1) == 1).all())


def _as_labels(y: Array, request: TargetRequest) -> Array:
    if _is_one_hot(y):
        y = y.argmax(axis=1)
    elif y.ndim > 1 and y.shape[-1] == 1:
        y = y[..., 0]
    if y.dtype.kind == "f":
        return y.astype(np.int64)
    return y.astype(str) if y.dtype.kind in "SO" else y


def _encode_classes(splits: dict[str, Array], request: TargetRequest) -> tuple[Target, dict[str, Array]]:
    train = splits["train"]
    # With a target per position the labels are token numbers, which must keep their meaning even if some never occur.
    are_indices = train.dtype.kind in "iu" and (request.classes is not None or train.ndim > 1)
    if request.classes is not None:
        classes = _listed(request.classes)
    elif are_indices:
        classes = list(range(max(int(y.max()) for y in splits.values()) + 1))
    else:
        classes = np.unique(train).tolist()
    stored = list(range(len(classes))) if are_indices else list(classes)
    labels = list(splits.values())
    if _is_first_positive(classes, request, lambda: [sum(int((y == each).sum()) for y in labels) for each in stored]):
        classes, stored = classes[::-1], stored[::-1]
    encoded = {name: _indices(y, stored, f"{request.subject} of the {name} split") for name, y in splits.items()}
    return describe_classes(classes, train.shape[1:], request.subject), encoded


def _encode_soft(splits: dict[str, Array], request: TargetRequest) -> tuple[Target, dict[str, Array]]:
    """Describe a target that has soft labels in some split. Their columns are the classes, in order."""
    subjects = {name: f"{request.subject} of the {name} split" for name in splits}
    soft = {name: as_distribution(y, subjects[name]) for name, y in splits.items() if has_fractions(y)}
    *shape, count = next(iter(soft.values())).shape[1:]
    given = _listed(count if request.classes is None else request.classes)
    is_reversed = _is_first_positive(given, request, lambda: _class_weights(soft.values()))
    order = slice(None, None, -1 if is_reversed else 1)
    encoded = {}
    for name, y in splits.items():
        if name in soft or (y.ndim > 2 and is_distribution(y)):
            encoded[name] = _soft_columns(y, given, subjects[name])[..., order]
        else:
            labels = _as_labels(y, request)
            stored = list(range(len(given))) if labels.dtype.kind in "iub" else given
            encoded[name] = _indices(labels, stored[order], subjects[name])
    return describe_classes(given[order], tuple(shape), request.subject), encoded


def _soft_columns(y: Array, classes: list[object], subject: str) -> Array:
    soft = as_distribution(y, subject)
    if soft.shape[-1] != len(classes):
        raise DataError(f"{subject} has soft labels for {soft.shape[-1]} classes, but there are {len(classes)}.")
    return soft


def _class_weights(soft: Iterable[Array]) -> list[float]:
    return list(np.concatenate([y.reshape(-1, y.shape[-1]) for y in soft]).sum(axis=0))


def _is_first_positive(classes: list[object], request: TargetRequest, count: Callable[[], Sequence[float]]) -> bool:
    if request.positive is not None:
        return _positive_index(classes, request.positive) == 0
    return (
        request.chooses_positive and len(classes) == 2 and not default_positive(classes, request.class_rows or count())
    )


def _positive_index(classes: list[object], positive: str) -> int:
    path = ("data", "positive")
    if len(classes) != 2:
        raise bad_setting(path, f"names one of two classes, but there are {len(classes)}.")
    names = [str(label) for label in classes]
    for spellings in (names, [name.lower() for name in names]):
        if positive in spellings:
            return spellings.index(positive)
    raise bad_setting(path, f"there is no class {positive!r}. {suggest(positive, names)}")


def _indices(y: Array, stored: Sequence[object], subject: str) -> Array:
    values = np.unique(y)
    index = {label: position for position, label in enumerate(stored)}
    if y.ndim > 1 and y.dtype.kind == "i":  # a negative label marks a position that doesn't count
        index |= {label: -1 for label in values.tolist() if label < 0}
    for label in values.tolist():
        if label not in index:
            row = int(np.argwhere(y == label)[0][0])
            raise DataError(f"{subject} has the label {label!r} in row {row}, which is not among the training classes.")
    return np.array([index[label] for label in values.tolist()], np.int32)[np.searchsorted(values, y)]


def _require_numbers(y: Array, task: Task, subject: str) -> None:
    if task != "custom" and y.dtype.kind not in "biuf":
        raise DataError(f"{subject} holds text, but {task} needs numbers.")
    if task == "count" and (wrong := np.argwhere((y < 0) | (y % 1 != 0))).size:
        cause = f"{subject} has {y[tuple(wrong[0])]:g} in row {wrong[0, 0]}, and a count is a whole number from 0"
        raise DataError(f"{cause}. For other numbers, set data.task=regression.")
    if task == "multilabel" and (len(y.shape) < 2 or not ((y >= 0) & (y <= 1)).all()):
        raise DataError(
            f"{subject} must be a matrix of 0 and 1, or of probabilities, for multilabel, with a column for each label."
        )


def default_positive(classes: Sequence[object], rows: Sequence[float]) -> int:
    """Return the index of the class that reads as true or yes, else of the rarer one, else of the second."""
    by_name = named_positive(classes)
    return int(rows[1] <= rows[0]) if by_name is None else by_name


def named_positive(classes: Sequence[object]) -> int | None:
    """Return the index of the class that reads as true or yes, or whose opposite reads as false or no."""
    first, second = (str(label).strip().casefold() for label in classes)
    difference = _truth(second, first) - _truth(first, second)
    return int(difference > 0) if difference else None


def _truth(name: str, other: str) -> int:
    if re.fullmatch(r"\+?1(\.0*)?", name):  # beside 2, it only numbers a class
        return int(not re.fullmatch(r"[2-9][\d.]*|1[\d]+", other))
    if len(name) == 1 and name.isalpha() and other not in _YES | _NO:  # the f beside m
        return 0
    is_negated = re.fullmatch(rf"(no|not|non)[\s_-]?{re.escape(other)}|0(\.0*)?", name)
    return -1 if is_negated or name in _NO else int(name in _YES)


def require_task_fits_metrics(targets: Mapping[str, Target], training: TrainingSettings) -> None:
    """Refuse a metric such as rmse for ratings from 1 to 5 as classes, where it would compare logits with indices."""
    for name, target in targets.items():
        names = (each for each in _names(for_target(training.metrics, name)) if _is_for_values(each))
        # Whoever has chosen a loss knows that these are classes, where `mse` is the Brier score.
        metric = next((each for each in names if not (training.loss and each.lower() == "mse")), None)
        if metric and target.is_multiclass:
            cause = f"{metric} is for numbers, but the target is taken as {target.outputs} classes"
            fix = "Set data.task=regression, or choose a metric for classes, such as accuracy"
            raise bad_setting(("training", "metrics"), f"{cause}. {fix}.")


def _names(metrics: object) -> Iterator[str]:
    for metric in metrics if isinstance(metrics, list | tuple) else [metrics]:
        yield str(metric.get("name") if isinstance(metric, Mapping) else metric)


def _is_for_values(name: str) -> bool:
    return name.lower().replace("_", "") in _FOR_VALUES


def with_priors(spec: DataSpec, splits: Splits) -> DataSpec:
    """Add what `prior_logits` gives, if the data is a table with text.

    Without that, a model's first steps push every term towards the commonest class, and a rare term stays there.
    """
    train = splits["train"]
    if spec.preprocessor != "table" or not spec.text_inputs or not isinstance(train, ArraySplit):
        return spec
    y = replace(train, arrays=train.arrays | {"x": {}}).take(slice(None))["y"]
    found = {name: _logits(each, y[name]) for name, each in spec.targets.items() if each.task == "classification"}
    return replace(spec, preprocessing=spec.preprocessing | {_PRIORS: found})


def prior_logits(spec: DataSpec) -> dict[str, list[float]]:
    """Return, by target, the outputs that predict each class's share of the training rows."""
    return dict(spec.preprocessing.get(_PRIORS, {}))


def _logits(target: Target, y: Array) -> list[float]:
    logs = np.log1p(np.bincount(hard_labels(target, y).astype(int).ravel(), minlength=max(2, target.outputs)))
    return [float(each) for each in (np.diff(logs) if target.is_binary else logs - logs.mean())]


def in_class_order(setting: dict[str, float], target: Target) -> list[float]:
    """Return the weights of a mapping from labels, with 1 for a class that it leaves out."""
    names = [str(label) for label in target.classes or ()]
    spellings = {name.lower(): name for name in names} | {name: name for name in names}
    for label in setting:
        if label not in spellings:
            raise bad_setting(("training", "class_weights", label), f"there is no such class. {suggest(label, names)}")
    given = {spellings[label]: weight for label, weight in setting.items()}
    return [given.get(name, 1.0) for name in names]
