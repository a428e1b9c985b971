"""Estimators for scikit-learn, which train the blend that `runner init` would write."""

from __future__ import annotations

import io
import itertools
import numbers
import shutil
import tempfile
import weakref
import zipfile
from pathlib import Path
from typing import Any, ClassVar, Self, get_args

import numpy as np
import polars as pl
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from runner import api
from runner.aliases import Array
from runner.cli import starters
from runner.config import yaml_io
from runner.config.paths import expand_home
from runner.data.recipe import Effort, InitRequest
from runner.display.console import progress_console
from runner.display.live.reporter import Reporter
from runner.errors import DataError
from runner.tables.frames import as_frame, is_pandas

_TARGET, _WEIGHT = "(target)", "(weight)"
_FEWEST_ROWS, _ROWS_FOR_FOLDS = 4, 40


class _Tabular(BaseEstimator):
    """What the two estimators share.

    Args:
        effort: `quick`, `normal` or `best`, as for `runner init`.
        random_state: Seeds the folds and the members.
        run_dir: Where to keep the run, with a copy of the data. If that is taken, as in a cross-validation, a number
            is added to the name. By default the run lasts as long as the estimator.

    Attributes:
        run_: The fitted `Run`.
    """

    _task: ClassVar[str]

    def __init__(
        self, effort: Effort = "normal", random_state: object = 0, run_dir: api.Location | None = None
    ) -> None:
        self.effort, self.random_state, self.run_dir = effort, random_state, run_dir

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _fit(self, x: pl.DataFrame, y: Array, sample_weight: object) -> Self:
        if self.effort not in get_args(Effort):
            raise ValueError(f"effort is {self.effort!r}, and should be one of {', '.join(get_args(Effort))}.")
        check_consistent_length(x, y)
        if len(y) < _FEWEST_ROWS:
            raise ValueError(f"n_samples={len(y)} is too few: folds need at least {_FEWEST_ROWS} rows.")
        data: dict[str, object] = {"task": self._task, "test_fraction": 0, "split_seed": self._seed()}
        data["columns"] = {each.name: "number" for each in x if each.dtype.is_numeric()}  # so that none is left out
        frame = x.with_columns(pl.Series(_TARGET, y))
        if sample_weight is not None:
            frame, data["weight"] = frame.with_columns(pl.Series(_WEIGHT, _weights(sample_weight, y))), _WEIGHT
        try:
            self.run_ = self._train(frame, data)
        except DataError as error:
            raise ValueError(str(error)) from error
        return self

    def _train(self, frame: pl.DataFrame, data: dict[str, object]) -> api.Run:
        with tempfile.TemporaryDirectory() as place:
            file, config = Path(place, f"{type(self).__name__}.parquet"), Path(place, "config.yaml")
            frame.write_parquet(file)
            settings = [f"data.{key}={yaml_io.dump(value)}" for key, value in data.items()]
            request = InitRequest(file, [_TARGET], settings, effort=self.effort)
            config.write_text(starters.for_data(request, file.parent, Reporter(progress_console())), encoding="utf-8")
            overrides = {"seed": data["split_seed"]} | ({"cross_validation": 2} if len(frame) < _ROWS_FOR_FOLDS else {})
            if self.run_dir is None:
                return api.train(config, self._temporary_folder(), overrides, quiet=True)
            return api.train(config, _unused(expand_home(self.run_dir)), overrides, data=frame, quiet=True)

    def _seed(self) -> int:
        if isinstance(self.random_state, numbers.Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31))

    def _temporary_folder(self) -> Path:
        folder = Path(tempfile.mkdtemp(prefix="runner-"))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return folder

    def _frame(self, x: object, reset: bool) -> pl.DataFrame:
        """Return the inputs under the names that `fit` gave them. Only a frame may hold more than numbers."""
        if is_pandas(x) or isinstance(x, pl.DataFrame):
            validate_data(self, x, reset=reset, skip_check_array=True)
            frame = as_frame(x)
        else:
            frame = pl.DataFrame(
                validate_data(self, x, reset=reset, dtype=float, ensure_all_finite="allow-nan"), orient="row"
            )
        names = getattr(self, "feature_names_in_", [f"x{index}" for index in range(self.n_features_in_)])
        return pl.DataFrame(dict(zip(names, frame, strict=True)))

    def _predictions(self, x: object) -> pl.DataFrame:
        """The rows go through the model in an order of their own, since the last bits depend on a row's place."""
        check_is_fitted(self)
        frame = self._frame(x, reset=False)
        order = frame.hash_rows().arg_sort()
        found: pl.DataFrame = self.run_.predict(frame[order])
        return found[order.arg_sort()]

    def __getstate__(self) -> dict[str, Any]:
        """Pack the run, so that a pickle works on another machine. The copy of the data stays behind."""
        state = dict(super().__getstate__())
        if run := state.get("run_"):
            with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
                for file in sorted(
                    each for each in run.path.rglob("*") if each.is_file() and each.suffix != ".parquet"
                ):
                    archive.writestr(zipfile.ZipInfo(file.relative_to(run.path).as_posix()), file.read_bytes())
            state["run_"] = packed.getvalue()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if "run_" in state:
            zipfile.ZipFile(io.BytesIO(state["run_"])).extractall(folder := self._temporary_folder())
            self.run_ = api.Run(folder)


class TabularClassifier(ClassifierMixin, _Tabular):
    """A blend of a network, trees and a linear model, with calibrated probabilities."""

    _task = "classification"

    def fit(self, X: object, y: object, sample_weight: object = None) -> Self:
        """Train on a frame, or on an array of numbers."""
        x, labels = self._frame(X, reset=True), _column(y, self, None)
        check_classification_targets(labels)
        self.classes_, indices = np.unique(labels, return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError(f"y has only one class, {self.classes_[0]!r}, so there is nothing to learn.")
        return self._fit(x, indices, sample_weight)

    def predict_proba(self, X: object) -> Array:
        """Return [rows, classes], in the order of `classes_`."""
        found = self._predictions(X)
        shares = found.select(f"probability_{index}" for index in range(len(self.classes_))).to_numpy().astype(float)
        return np.asarray(shares / shares.sum(axis=1, keepdims=True))

    def predict(self, X: object) -> Array:
        """Return each row's likeliest class."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[likeliest])


class TabularRegressor(RegressorMixin, _Tabular):
    """A blend of a network, trees and a linear model, for one value."""

    _task = "regression"

    def fit(self, X: object, y: object, sample_weight: object = None) -> Self:
        """Train on a frame, or on an array of numbers."""
        return self._fit(self._frame(X, reset=True), _column(y, self, float), sample_weight)

    def predict(self, X: object) -> Array:
        """Return each row's value."""
        return self._predictions(X)["prediction"].to_numpy().astype(float)


def _column(y: object, estimator: _Tabular, dtype: type | None) -> Array:
    if y is None:
        raise ValueError(f"{type(estimator).__name__} requires y to be passed, but the target y is None.")
    return np.asarray(column_or_1d(check_array(y, ensure_2d=False, dtype=dtype, input_name="y"), warn=True))


def _weights(given: object, y: Array) -> Array:
    weights: Array = check_array(given, ensure_2d=False, dtype=float, input_name="sample_weight")
    if weights.shape != y.shape or weights.min() < 0 or not weights.any():
        raise ValueError("sample_weight needs a number from 0 for each row, and at least one weight above zero.")
    return weights


def _unused(path: Path) -> Path:
    """Create the folder or, if it is taken, the next one with a number. Another process may be doing the same."""
    for each in itertools.chain([path], (path.with_name(f"{path.name}-{number}") for number in itertools.count(2))):
        try:
            each.mkdir(parents=True)
        except FileExistsError:
            continue
        break
    return each
