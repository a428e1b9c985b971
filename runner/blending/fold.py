"""Fitting the members to one fold's rows, and the file in which they are kept."""

import json
import operator
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
from threadpoolctl import threadpool_limits

from runner.aliases import Array, JsonObject
from runner.blending.features import fit_features, vocabularies
from runner.blending.forest import Forest
from runner.blending.linear import LinearModel, fit_path
from runner.blending.problem import Problem, Rows
from runner.blending.trees import fit_forest
from runner.config.blend import Kind, Linear, Trees
from runner.config.schema import Config
from runner.config.values import COMPILED
from runner.data.prepare import PreparedData
from runner.data.spec import UNNAMED
from runner.data.splits import ArraySplit
from runner.errors import bad_setting
from runner.postprocessing.error_scale import ErrorScale
from runner.postprocessing.held_out import HeldOut, features_of, kept_rows, most_rows
from runner.postprocessing.intervals import fit_error_scale
from runner.rundir import tensor_file
from runner.rundir.atomic import replacing

Candidate = Forest | LinearModel
Fitted = dict[str, tuple[Candidate, Array]]  # each with its outputs for the held-out rows
_ROWS_FOR_THREADS = 100_000  # within one forest
_KINDS: dict[str, Callable[..., Candidate]] = {Trees.name: Forest, Linear.name: LinearModel}


@dataclass(frozen=True)
class FittedFold:
    """One fold's candidates, by names such as `trees_boosted`. A member has several for the blend to choose from."""

    candidates: dict[str, Candidate]
    predicted: dict[str, Array]  # for the held-out rows
    held_out: HeldOut  # with the predictions of the best candidate
    error_scale: ErrorScale | None
    text_arrays: list[Array]
    record: JsonObject  # the fields of a run's record that differ between folds

    @property
    def groups(self) -> tensor_file.Arrays:
        """All the arrays."""
        groups: tensor_file.Arrays = {name: [self.predicted[name], *each] for name, each in self.candidates.items()}
        scale = self.error_scale.arrays if self.error_scale else []
        return groups | {"held_out": self.held_out.arrays, "error_scale": scale, "text": self.text_arrays}

    def write(self, path: Path) -> None:
        """Write the file, which appears only once it is whole."""
        names, digest = list(self.candidates), tensor_file.digest_of(tensor_file.ungrouped(self.groups).values())
        with replacing(path) as partial_file:  # in one entry, since several would come in any order
            tensor_file.write(partial_file, self.groups, {"fold": json.dumps([names, self.record, digest])})

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """Return what the file holds, or None if it is missing or damaged."""
        try:
            file = tensor_file.TensorFile(path)
            names, record, digest = json.loads(file.metadata["fold"])
            groups = {name: list(each) for name, each in file.groups().items()}
            fold = cls(
                {name: _KINDS[member_of(name)](*groups[name][1:]) for name in names},
                {name: groups[name][0] for name in names},
                HeldOut(*groups["held_out"]),
                ErrorScale.from_arrays(*groups["error_scale"]) if "error_scale" in groups else None,
                groups.get("text", []),
                record,
            )
        except (OSError, ValueError, KeyError, TypeError):
            return None
        return fold if tensor_file.digest_of(tensor_file.ungrouped(fold.groups).values()) == digest else None


def member_of(candidate: str) -> str:
    """Return the name of the member that a candidate belongs to."""
    return candidate.partition("_")[0]


def require_blendable(config: Config, data: PreparedData) -> None:
    """Refuse data or settings that only a network can take."""
    spec, training, train = data.spec, config.training, data.splits["train"]
    target, counted = spec.targets.get(UNNAMED), {name for name, _ in vocabularies(spec)}
    others = (each for name, each in spec.inputs.items() if name not in counted)
    if not isinstance(train, ArraySplit) or data.source.standardised or spec.scale is not None:
        cause = "is for a table, or for arrays with a vector in each row"
    elif odd := next((each for each in others if len(each.shape) != 1 or "float" not in each.dtype), None):
        cause = f"takes vectors of floats, and the texts of model=tabular, but an input is {odd.dtype} {odd.shape}"
    elif not target or target.task == "custom" or len(target.shape) > (target.task != "classification"):
        cause = "needs a single target with a class, labels or values for each row"
    elif target.task == "classification" and train.arrays["y"][UNNAMED].dtype.kind == "f":
        cause = "can't learn soft labels"
    elif any(each.ndim > 1 for each in train.arrays["w"].values()):
        cause = "takes one weight for each row"
    elif "validation" not in data.splits:
        cause = "is weighted on held-out rows, and data.validation_fraction is 0"
    elif training.loss == COMPILED or (training.class_weights and not training.undo_class_weights):
        cause = f"can't follow {'a compiled loss' if training.loss == COMPILED else 'undo_class_weights: false'}"
    else:
        return
    raise bad_setting(("blend",), f"{cause}. Set blend=false.")


def fit_fold(config: Config, data: PreparedData, threads: int, check: Callable[[], None]) -> FittedFold:
    """Fit every candidate. The result depends on neither the clock nor `threads`. `check` may raise, to break off."""
    spec, problem = data.spec, Problem.of(data.spec.targets[UNNAMED], config.training.loss)
    train, validation = data.splits["train"], data.splits["validation"]
    assert isinstance(train, ArraySplit) and isinstance(validation, ArraySplit)
    validation = _counting(kept_rows(validation, most_rows(problem.target)))
    (inputs, y, weights), (new_inputs, new_y, new_weights) = (
        _parts(each, problem) for each in (_counting(train), validation)
    )
    with threadpool_limits(1, "blas"):
        x, new_x, text_arrays = fit_features(spec, inputs, y, weights, new_inputs)
        rows, new = Rows(x, y, weights), Rows(new_x, new_y, new_weights)
        fitted = _fit_candidates(config, problem, rows, new, threads, check)
    predicted = {name: problem.in_units(outputs) for name, (_, outputs) in fitted.items()}
    best = min(fitted, key=lambda name: problem.cost(fitted[name][1], new)[0])
    held_out = _held_out(problem, validation, predicted[best], features_of(new_inputs, spec, len(new)))
    scale = fit_error_scale(held_out, problem.target) if problem.target.task == "regression" else None
    record = {"data_spec": spec.to_json(), "rows": data.rows, "data_fingerprint": data.fingerprint.to_json()}
    candidates = {name: candidate for name, (candidate, _) in fitted.items()}
    own = {} if config.trains_model else record  # else the network's run has them
    return FittedFold(candidates, predicted, held_out.without_features(), scale, text_arrays, own)


def _fit_candidates(
    config: Config, problem: Problem, train: Rows, new: Rows, threads: int, check: Callable[[], None]
) -> Fitted:
    """Fit the candidates side by side, since threads gain more on whole forests than within one."""

    def forest(settings: Trees, kind: Kind) -> Fitted:
        own_threads = max(1, threads // len(settings.kinds)) if len(train) > _ROWS_FOR_THREADS else 1
        fitted = fit_forest(problem, train, new, settings, kind, config.seed, own_threads, check)
        return {f"{Trees.name}_{kind}": fitted}

    def linear() -> Fitted:
        path = fit_path(problem, train, check)
        return {f"{Linear.name}_{name}": (each, new.x @ each.kernel + each.bias) for name, each in path}

    work: list[Callable[[], Fitted]] = []
    for part in config.blend:
        work += [partial(forest, part, kind) for kind in dict.fromkeys(part.kinds)] if isinstance(part, Trees) else []
        work += [linear] if isinstance(part, Linear) else []
    with ThreadPoolExecutor(threads) as pool:
        return {name: each for fitted in pool.map(operator.call, work) for name, each in fitted.items()}


def _counting(split: ArraySplit) -> ArraySplit:
    """Leave out the rows of weight 0, as a network's held-out rows do."""
    weights = split.arrays["w"].get(UNNAMED)
    return split if weights is None else split.subset(np.flatnonzero(weights[split.rows]))


def _parts(split: ArraySplit, problem: Problem) -> tuple[dict[str, Array], Array, Array]:
    batch = split.take(slice(None))
    weights = batch["w"].get(UNNAMED, np.ones(len(split))).astype(np.float32)
    return batch["x"], problem.labels(batch["y"][UNNAMED]), weights / weights.mean()


def _held_out(problem: Problem, split: ArraySplit, predicted: Array, features: Array) -> HeldOut:
    batch = replace(split, arrays=split.arrays | {"x": {}}).take(slice(None))
    y, weights = batch["y"][UNNAMED], batch["w"].get(UNNAMED, np.ones(len(split)))
    actual = problem.labels(y) if problem.target.activation else problem.in_units(y.reshape(predicted.shape))
    return HeldOut(predicted, actual, np.repeat(weights[:, None], actual.shape[1], 1).astype(np.float32), features)
