"""Each kind of column from its file to a linear model that has seen every row once."""

import io
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction import DictVectorizer
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import SGDClassifier
from sklearn.preprocessing import OneHotEncoder, RobustScaler, StandardScaler

from benchmarks.wide.case import Bench, Case, Contest
from benchmarks.wide.inputs import TARGET, saved, table
from epochal.tables.columns import Array

_STEPS = np.linspace(0, 1, 16)

warnings.simplefilter("ignore", ConvergenceWarning)


def _numbers(frame: pd.DataFrame) -> Any:
    filled = SimpleImputer(strategy="median", add_indicator=True).fit_transform(frame)
    return RobustScaler().fit_transform(filled)


def _prices(frame: pd.DataFrame) -> Any:
    return _numbers(frame.apply(lambda cells: cells.str.replace("[$,]", "", regex=True)))


def _labels(frame: pd.DataFrame) -> Any:
    return OneHotEncoder(max_categories=256).fit_transform(frame)


def _dates(date_format: str, frame: pd.DataFrame) -> Any:
    moments = frame.apply(pd.to_datetime, format=date_format)
    days = (moments - pd.Timestamp(0)) / pd.Timedelta(days=1)
    angles = np.hstack([days * (2 * np.pi / period) for period in (365.25, 7, 1)])
    return np.hstack([_numbers(days), np.sin(angles), np.cos(angles)])


def _text(frame: pd.DataFrame) -> Any:
    return CountVectorizer(ngram_range=(1, 2), min_df=2).fit_transform(frame.iloc[:, 0])


def _keyed(frame: pd.DataFrame) -> Any:
    return StandardScaler().fit_transform(
        DictVectorizer(sparse=False).fit_transform(frame.iloc[:, 0])
    )


def _sequences(frame: pd.DataFrame) -> Any:
    def stretched(steps: Array) -> Array:
        return steps[(_STEPS * (len(steps) - 1)).astype(int)].ravel()

    return StandardScaler().fit_transform([stretched(np.array(own)) for own in frame.iloc[:, 0]])


# For each kind: the usual rows, how many such columns, and scikit-learn's way to encode them.
_KINDS: dict[str, tuple[int, int, Callable[[pd.DataFrame], Any]]] = {
    "number": (20_000, 10, _numbers),
    "gappy": (20_000, 4, _numbers),
    "price": (20_000, 2, _prices),
    "boolean": (20_000, 4, _labels),
    "category": (20_000, 4, _labels),
    "levels": (10_000, 1, _labels),
    "moment": (20_000, 2, partial(_dates, "ISO8601")),
    "day": (20_000, 2, partial(_dates, "%d/%m/%Y")),
    "text": (4_000, 1, _text),
    "keyed": (5_000, 1, _keyed),
    "sequence": (2_000, 1, _sequences),
}


def one_epoch(dataset: str, hidden: list[int]) -> dict[str, Any]:
    layers = [{"type": "dense", "units": units, "activation": "relu"} for units in hidden]
    return {
        "dataset": dataset,
        "target": TARGET,
        "network": {"layers": [*layers, {"type": "dense"}]},
        "training": {"epochs": 1, "batch_size": 256},
    }


def _contest(kind: str, count: int, bench: Bench, rows: int) -> Contest:
    suffix = "jsonl" if kind in ("keyed", "sequence") else "csv"
    data = saved(table(rows, {kind: count}), suffix)
    read = pd.read_csv if suffix == "csv" else partial(pd.read_json, lines=True)

    def with_scikit_learn() -> None:
        frame = read(io.BytesIO(data))
        labels = frame.pop(TARGET)
        SGDClassifier("log_loss", max_iter=1).fit(_KINDS[kind][2](frame), labels)

    return Contest(
        lambda: bench.api.train(one_epoch(bench.upload(data, suffix), [])), with_scikit_learn
    )


def _wide(bench: Bench, columns: int) -> Contest:
    return _contest("number", columns, bench, 200)


_BASELINE = "pandas, scikit-learn's encoder, one SGD pass"
CASES = [
    *(
        Case(f"prepare {kind}", rows, "rows", _BASELINE, partial(_contest, kind, count))
        for kind, (rows, count, _) in _KINDS.items()
    ),
    Case("prepare wide", 500, "columns", _BASELINE, _wide),
]
