"""A blend's weights and what follows them, chosen on the held-out rows of all the folds together."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from runner.aliases import Array, JsonObject
from runner.blending.fold import FittedFold, member_of
from runner.blending.problem import Problem
from runner.config.blend import MODEL
from runner.data.spec import UNNAMED, DataSpec
from runner.data.targets.encoding import in_class_order
from runner.postprocessing.fitted import Postprocessing, PostprocessingSettings
from runner.postprocessing.held_out import HeldOut
from runner.postprocessing.threshold import weighted_threshold
from runner.validation import from_json

_PICKS = 25  # so a weight is at least a 25th, and what would add less costs no time at `predict`


@dataclass(frozen=True)
class BlendWeights:
    """The content of blend/weights.json."""

    weights: dict[str, float]  # of the candidates that have any
    postprocessing: Postprocessing

    @classmethod
    def read(cls, path: Path) -> Self | None:
        """Return what the file holds, or None if it is missing or damaged."""
        with suppress(OSError, ValueError):
            found = from_json(cls, json.loads(path.read_bytes()))
            return found if math.isclose(sum(found.weights.values()), 1) else None
        return None


def candidates_of(fold: FittedFold, network: HeldOut | None, problem: Problem) -> dict[str, Array]:
    """Return one fold's held-out probabilities or values. A network that fails on some rows is no candidate."""
    own = {MODEL: network.predicted} if network and len(network) == len(fold.held_out) else {}
    return {name: problem.to_mean(each) for name, each in (own | fold.predicted).items()}


def choose_weights(
    folds: Sequence[FittedFold], networks: Sequence[HeldOut | None], spec: DataSpec, config: JsonObject
) -> tuple[BlendWeights, JsonObject]:
    """Return the weights, and the keys `blend` and `blend_score` of the run's summary."""
    training = config["training"]
    problem = Problem.of(spec.targets[UNNAMED], training["loss"])
    each = [candidates_of(*pair, problem) for pair in zip(folds, networks, strict=True)]
    pooled = {name: np.concatenate([fold[name] for fold in each]) for name in each[0] if all(name in x for x in each)}
    held_out = HeldOut.pooled([fold.held_out for fold in folds])

    def best_of(candidates: Mapping[str, Array]) -> tuple[dict[str, float], Array]:
        weights = select(candidates, lambda mean: problem.loss(mean, held_out))
        return weights, weighted_mean(candidates, weights)

    weights, mean = best_of(pooled)
    members = {}
    for name in (entry["name"] for entry in config["blend"]):
        own = {candidate: values for candidate, values in pooled.items() if member_of(candidate) == name}
        score = problem.score(problem.loss(best_of(own)[1], held_out)) if own else None
        members[name] = {"weight": round(sum(weights.get(candidate, 0.0) for candidate in own), 12), "score": score}
    blended = {UNNAMED: replace(held_out, predicted=problem.from_mean(mean))}
    postprocessing = PostprocessingSettings(training["calibrate"], training["threshold"]).fit(spec, blended, {})
    if training["class_weights"]:
        by_weights = {UNNAMED: weighted_threshold(_class_weights(training["class_weights"], held_out, problem))}
        postprocessing = replace(postprocessing, thresholds=by_weights | postprocessing.thresholds)
    loss = problem.loss(problem.to_mean(postprocessing.calibrated(blended)[UNNAMED].predicted), held_out)
    overall = {"metric": problem.metric, "score": problem.score(loss), "val_loss": loss}
    return BlendWeights(weights, postprocessing), {"blend": members, "blend_score": overall}


def _class_weights(setting: object, held_out: HeldOut, problem: Problem) -> list[float]:
    """Return the weights by which the decision moves. The members learn the true probabilities."""
    if isinstance(setting, dict):
        return in_class_order(setting, problem.target)
    shares = (held_out.actual * held_out.weights).sum(axis=0) / held_out.weights.sum(axis=0)
    shares = np.r_[1 - shares, shares] if problem.target.is_binary else shares
    return list((1 / np.maximum(shares, 1 / len(held_out))).tolist())


def select(predictions: Mapping[str, Array], loss: Callable[[Array], float]) -> dict[str, float]:
    """Return the weights of those candidates that get any, by greedy selection (Caruana and others, 2004).

    Each pick adds the one that most lowers the loss of the mean, also if it is in already. The best mean is kept.
    """
    picks: list[str] = []
    total, losses = np.zeros(()), []
    for count in range(1, _PICKS + 1):
        tried = {name: np.nan_to_num(loss((total + each) / count), nan=np.inf) for name, each in predictions.items()}
        picks.append(min(tried, key=tried.__getitem__))
        total = total + predictions[picks[-1]]
        losses.append(tried[picks[-1]])
    kept = picks[: 1 + int(np.argmin(losses))]
    return {name: kept.count(name) / len(kept) for name in predictions if name in kept}


def weighted_mean(predictions: Mapping[str, Array], weights: Mapping[str, float]) -> Array:
    """Return the mean of the candidates that have a weight."""
    return np.asarray(sum(predictions[name] * weight for name, weight in weights.items()))
