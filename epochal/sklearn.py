"""Epochal as scikit-learn estimators. Their keywords are the fields of a job."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any, Self

import numpy as np
import polars as pl
import pyarrow as pa
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from epochal import local
from epochal.features.targets import Label
from epochal.frames import Source, is_frame
from epochal.interface import Json
from epochal.problems import Problem
from epochal.tables.columns import Array
from epochal.tables.levels import LevelIndex
from epochal.tables.values import as_text

# ruff: noqa: N803 (scikit-learn calls the features X)


class _Estimator(BaseEstimator):  # type: ignore[misc]
    """A frame's columns keep their names and types. An array's are numbers: x0, x1 and so on."""

    def __init__(
        self,
        *,
        features: list[str] | None = None,
        ignore: list[str] | None = None,
        columns: dict[str, str] | None = None,
        weight: str | None = None,
        positive: Label | None = None,
        threshold: float | Json | None = None,
        preprocess: str | None = None,
        bins: int | None = None,
        network: Json | None = None,
        training: Json | None = None,
        brainjs: Json | None = None,
        folds: int | None = None,
        device: str | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.features = features
        self.ignore = ignore
        self.columns = columns
        self.weight = weight
        self.positive = positive
        self.threshold = threshold
        self.preprocess = preprocess
        self.bins = bins
        self.network = network
        self.training = training
        self.brainjs = brainjs
        self.folds = folds
        self.device = device
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _fit(self, X: Any, y: Any, targets: list[Array], task: str) -> Self:
        table = self._table(X, reset=True)
        check_consistent_length(table, *targets)
        job = {name: value for name, value in self.get_params().items() if value is not None}
        if (seed := job.pop("random_state", None)) is not None:
            if not isinstance(seed, Integral):
                seed = check_random_state(seed).randint(2**31)
            holder = "brainjs" if "brainjs" in job else "training"
            job[holder] = {"seed": seed} | job.get(holder, {})
        if not is_frame(X):  # no column of an array is an id
            left_out = [*job.get("ignore", ()), self.weight]
            job.setdefault("features", [n for n in table.column_names if n not in left_out])
        names = _target_names(getattr(y, "name", None), len(targets), table.column_names)
        for name, values in zip(names, targets, strict=True):
            table = table.append_column(name, [values])
            if values.dtype.kind == "U":
                job["columns"] = job.get("columns", {}) | {name: "category"}
        with _as_value_error():
            self.model_ = local.fit(table, target=names, task=task, progress=False, **job)
        return self

    def _answer(self, X: Any) -> pl.DataFrame:
        check_is_fitted(self)
        table = self._table(X, reset=False)
        with _as_value_error():
            answer: pl.DataFrame = self.model_.predict(table, keep=[])
        return answer[:, :-1]  # without `row`

    def _table(self, X: Any, reset: bool) -> pa.Table:
        if is_frame(X):
            validate_data(self, X, reset=reset, skip_check_array=True)
            table = Source.of(X, ()).content
            assert isinstance(table, pa.Table)
        else:
            fewest = 2 if reset else 1
            numbers = validate_data(
                self,
                X,
                reset=reset,
                dtype=np.float64,
                ensure_all_finite="allow-nan",
                ensure_min_samples=fewest,
            )
            table = pa.table(list(numbers.T), [f"x{at}" for at in range(numbers.shape[1])])
        if reset:
            self._names = table.column_names
        return table.rename_columns(self._names)  # scikit-learn matches columns by their order


class Classifier(ClassifierMixin, _Estimator):  # type: ignore[misc]
    """After `fit`, `model_` is the `epochal.Model`."""

    def fit(self, X: Any, y: Any) -> Self:
        labels = column_or_1d(_check_target(self, y, dtype=None), warn=True)
        check_classification_targets(labels)
        self.classes_ = np.unique(labels)
        self._fit(X, y, [np.array(labels.tolist())], "classification")
        learnt = self.model_.summary["classes"]
        index = LevelIndex(list(map(as_text, learnt)), match_case=True)
        self._order = [index.find(as_text(label)) for label in self.classes_.tolist()]
        if sorted(self._order) != list(range(len(learnt))):
            raise ValueError(
                "Some labels are empty, or differ only in case or spacing. Rename them."
            )
        return self

    def predict_proba(self, X: Any) -> Array:
        probabilities = self._answer(X).drop("prediction").to_numpy()
        return np.array(probabilities[:, self._order], order="C")

    def predict(self, X: Any) -> Array:
        # Not the likeliest class: `class_weight` moves the answers, and not the probabilities.
        answers = self._answer(X)["prediction"]
        learnt = self.model_.summary["classes"]
        class_of = {learnt[place]: at for at, place in enumerate(self._order)}
        labels: Array = self.classes_[[class_of[answer] for answer in answers]]
        return labels


class Regressor(RegressorMixin, _Estimator):  # type: ignore[misc]
    """After `fit`, `model_` is the `epochal.Model`. `y` may have several columns."""

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        values = _check_target(self, y, dtype=np.float64)
        self._target_shape = values.shape[1:]
        return self._fit(X, y, list(values.reshape(len(values), -1).T), "regression")

    def predict(self, X: Any) -> Array:
        return np.array(self._answer(X).to_numpy(), order="C").reshape(-1, *self._target_shape)


def _check_target(estimator: BaseEstimator, y: Any, dtype: type | None) -> Array:
    if y is None:
        raise ValueError(
            f"{type(estimator).__name__} requires y to be passed, but the target y is None."
        )
    checked: Array = check_array(
        y, ensure_2d=False, dtype=dtype, input_name="y", estimator=estimator
    )
    return checked


def _target_names(given: object, count: int, features: list[str]) -> list[str]:
    """A series' own name, or else y, or y0, y1 and so on. No feature may have it."""
    stem = given if given and isinstance(given, str) else "y"
    names = [stem] if count == 1 else [f"{stem}{at}" for at in range(count)]
    return _target_names(f"{stem}_", count, features) if set(names) & set(features) else names


@contextmanager
def _as_value_error() -> Iterator[None]:
    """scikit-learn's tools expect bad data to raise ValueError."""
    try:
        yield
    except Problem as problem:
        raise ValueError(problem.detail) from problem
