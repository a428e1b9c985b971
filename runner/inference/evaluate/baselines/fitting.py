"""Fitting the linear model and the trees to the rows that one run was trained on."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import replace

import keras
import numpy as np
from scipy.special import logit
from sklearn.utils.class_weight import compute_sample_weight

from runner.aliases import Array, Note
from runner.data.raw import Column
from runner.data.spec import Target
from runner.data.splits import ArraySplit, Indices, sampled, split_rows
from runner.data.targets.encoding import in_class_order
from runner.data.targets.soft_labels import hard_labels
from runner.errors import UsageError
from runner.inference.evaluate.baselines.estimators import (
    LinearBaseline,
    Predict,
    TooLargeError,
    TreeBaseline,
    WeightedRows,
    fit_target,
)
from runner.inference.evaluate.baselines.features import Columns, Features, Matrix, row_cost
from runner.inference.evaluate.examples import LabelledSplit, Part, Splits
from runner.inference.predictor import Predictor
from runner.internals.layers import all_layers
from runner.postprocessing.held_out import HeldOut

_MOST_ROWS = 500_000
_MOST_ENTRIES = 2e7  # rows times inputs
_MOST_PRODUCTS = 2e8  # rows times inputs times classes
_ROWS_PER_CLASS = 10  # a sample with fewer would be no fair match
_HELD_OUT = 0.15  # where the run has no validation split
_GLANCE = 200

Inputs = Mapping[str, Array]
Predictions = dict[str, dict[str, Array]]  # by baseline and target: [rows, classes, labels or values in their units]


class Fitted:
    """The baselines of one run. `caveats` says what was left out or cut short.

    Args:
        predictor: The run, or a fold.
        splits: Its examples.
        progress: Shows what is being fitted.
        refits: Whether to fit once more after the tuning, to the validation rows too, which a mean of folds has seen.
    """

    def __init__(self, predictor: Predictor, splits: Splits, progress: Note, refits: bool = False) -> None:
        self._predictor, self._targets = predictor, predictor.spec.targets
        self._embeds = any(isinstance(layer, keras.layers.Embedding) for layer in all_layers(predictor.model))
        self._fits: dict[str, dict[str, Predict]] = {}
        self.caveats: list[str] = []
        self.held_out: dict[str, dict[str, HeldOut]] = {}  # by baseline and target, where a threshold is to be chosen
        try:
            chosen = self._choose_rows(splits)
        except TooLargeError as error:
            self.caveats.append(f"The linear model and the trees are left out: {error}.")
            return
        columns = [self._columns(*each) for each in chosen]
        outputs = sum(each.outputs for each in self._targets.values())
        self._features = Features(_stacked(columns) if refits else columns[0], outputs)
        subsets = [examples.arrays.subset(rows) for examples, rows in chosen]
        matrices = [self._features.encode(each) for each in columns]
        for kind in ("linear", "trees"):
            progress(f"Fitting the baseline: {kind}")
            try:
                self._fit(kind, [(each[kind], split) for each, split in zip(matrices, subsets, strict=True)], refits)
            except TooLargeError as error:
                self.caveats.append(f"The trees are left out, as they would take too long: {error}.")

    def predict(self, part: Part, positions: Indices) -> Predictions:
        """Return the predictions for some examples. Of a blend's inputs, these baselines know the last member's."""
        ours = functools.partial(part.predictor.inputs_of, part.predictor.members[-1])
        matrices = self._features.encode(self._columns(part.examples, positions, ours)) if self._fits else {}
        return {
            kind: {name: self._targets[name].array_in_units(predict(matrices[kind])) for name, predict in fits.items()}
            for kind, fits in self._fits.items()
        }

    def _choose_rows(self, splits: Splits) -> list[tuple[LabelledSplit, Indices]]:
        """Return the rows to fit to and those to tune on: all that the run had, or as many as time allows."""
        train, validation = splits["train"], splits.get("validation")
        total = len(train.arrays)
        width = max(16.0, row_cost(self._columns(train, sampled(total, _GLANCE))))
        classes = sum(each.outputs for each in self._targets.values() if each.activation)
        most = int(min(_MOST_ROWS, _MOST_ENTRIES / width, _MOST_PRODUCTS / width / max(1, classes)))
        if most < min(total, _ROWS_PER_CLASS * max(10, classes)):
            raise TooLargeError(f"at this size, there is time for only {most:,} of the {total:,} training rows")
        rows = sampled(total, most)
        if most < total:
            self.caveats.append(
                f"The baselines had time for {most:,} of the {total:,} training rows. With all, they would do better."
            )
        if validation is None:
            parts = split_rows(len(rows), {"validation": _HELD_OUT}, seed=0)
            rows, tuning = rows[parts["train"]], (train, rows[parts["validation"]])
        else:
            tuning = validation, sampled(len(validation.arrays), max(_GLANCE, most // 4))
        return [(train, rows), tuning]

    def _columns(self, examples: LabelledSplit, positions: Indices, ours: Callable[[Inputs], Inputs] = dict) -> Columns:
        """Return the user's own columns, or else the model's inputs. Ids that the model looks up aren't quantities."""
        columns = self._predictor.preprocessor.input_columns(examples.raw(positions))
        if columns is None:
            columns = {name: Column.of(x) for name, x in ours(examples.arrays.take(positions)["x"]).items()}
        are_ids = self._embeds and self._predictor.spec.scale is None
        return {
            name: _as_ids(each) if are_ids and each.values.dtype.kind in "iu" else each
            for name, each in columns.items()
        }

    def _fit(self, kind: str, splits: list[tuple[Matrix, ArraySplit]], refits: bool) -> None:
        estimator = LinearBaseline() if kind == "linear" else self._trees(splits[0][0].shape)
        self._fits[kind] = {}
        for name, target in self._targets.items():
            train, validation = (self._rows(name, *each) for each in splits)
            needs_threshold = target.is_binary and isinstance(self._predictor.training["threshold"], str)
            predict = fit_target(estimator, target, train, validation, refits)
            if needs_threshold:
                unseen = fit_target(estimator, target, train, validation, refits=False) if refits else predict
                self.held_out.setdefault(kind, {})[name] = _held_out(unseen, self._rows(name, *splits[1], False))
            self._fits[kind][name] = predict
        if isinstance(estimator, TreeBaseline) and estimator.is_cut_short:
            rounds = f"{estimator.rounds:,} rounds"
            self.caveats.append(f"The trees were stopped after {rounds}. With more, they might do better.")

    def _trees(self, shape: tuple[int, ...]) -> TreeBaseline:
        """Each value or label takes a fit of its own, and a target's classes take one fit with a tree for each."""
        classes = [each.outputs for each in self._targets.values() if each.task == "classification"]
        others = (each for each in self._targets.values() if each.task != "classification")
        values = sum(math.prod(filter(None, each.shape)) for each in others)
        return TreeBaseline(shape, sum(classes) + values, len(classes) + values, self._features.categorical)

    def _rows(self, name: str, x: Matrix, split: ArraySplit, by_class: bool = True) -> WeightedRows:
        """Return a target's examples with the weights that the run gave them, and without those that had none."""
        target, batch = self._targets[name], replace(split, arrays=split.arrays | {"x": {}}).take(slice(None))
        y = hard_labels(target, batch["y"][name])
        y = y.reshape(-1) if target.task == "classification" else y.reshape(len(y), -1).astype(float)
        # scikit-learn weighs whole rows, so one with a gap among its targets is left out.
        weights = batch["w"].get(name, np.ones(len(y))).reshape(len(y), -1).min(axis=1).astype(float)
        if not weights.any():
            raise UsageError("--baselines needs rows in which every target has a weight above 0, and finds none.")
        if by_class and target.task == "classification":
            weights *= _class_weights(self._predictor.training, target, y)
        return WeightedRows(x, y, weights / weights[weights > 0].mean()).where(weights > 0)


def _stacked(columns: list[Columns]) -> Columns:
    return {
        name: replace(first, values=np.concatenate([each[name].values for each in columns]))
        for name, first in columns[0].items()
    }


def _as_ids(column: Column) -> Column:
    """Read one id in a row as a category, and several as words."""
    return Column("category" if column.values[0].size == 1 else "text", column.values.astype(str))


def _class_weights(training: Mapping[str, object], target: Target, y: Array) -> Array | float:
    """Return each row's class weight, unless the run has undone those weights. Its thresholds then apply them."""
    setting = None if training["calibrate"] or training["undo_class_weights"] else training["class_weights"]
    if isinstance(setting, dict):
        return np.array(in_class_order(setting, target))[y]
    return compute_sample_weight("balanced", y) if setting else 1.0


def _held_out(predict: Predict, rows: WeightedRows) -> HeldOut:
    logits = logit(predict(rows.x)[:, 1:])
    return HeldOut(logits, rows.y[:, None], rows.weights[:, None], np.empty((len(logits), 0)))
