"""Intervals beside CatBoost's, reasons beside SHAP's, and thresholds on rows that are new to them.

    python -m benchmarks.deciding [intervals] [reasons] [thresholds]

It needs `pip install catboost shap`. Times are CPU seconds. The test files are only scored.
"""

import argparse
import json
import sys
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np
import pandas as pd
import polars as pl

import epochal
from benchmarks.quality import DATA
from epochal.features.encoders import Category
from epochal.features.schema import bind
from epochal.inference.extras import Extras
from epochal.inference.rows import columns_of_rows
from epochal.limits import Limits
from epochal.model.document import TrainedModel
from epochal.pipeline import predict_rows
from epochal.tables.columns import Array, Scalars
from epochal.tables.hints import Hints
from gpu_engine import Predictor, select_backend

REGRESSIONS = (
    *("ames", "hotel_rates", "diamonds", "car_prices", "check_times", "chicago", "flights"),
    *("movies", "saratoga", "visibility"),
)
EXPLAINED = ("churn", "ames")
PAIRS = ("churn", "credit", "lending_club", "email", "taxi")
LEVEL, CALIBRATION_SHARE = 0.9, 0.2
ROWS, ROWS_FOR_SHAP = 1_000, 10


def locate(name: str, part: str) -> tuple[Path, str]:
    """The file, and its target."""
    folder = DATA if (DATA / f"{name}.train.csv").exists() else DATA / "tables"
    return folder / f"{name}.{part}.csv", json.loads((folder / "targets.json").read_text())[name]


@cache
def default_model(name: str) -> epochal.Model:
    train, target = locate(name, "train")
    task = "regression" if name in REGRESSIONS else "classification"
    return epochal.fit(train, target=target, task=task, training={"extra_splits": False})


def split_conformal(train: pd.DataFrame, test: pd.DataFrame, target: str) -> tuple[float, float]:
    """The coverage and width of intervals around a default CatBoost."""
    import catboost

    labels = [name for name in train if not pd.api.types.is_numeric_dtype(train[name])]
    train, test = (each.fillna(dict.fromkeys(labels, "missing")) for each in (train, test))
    held = train.sample(frac=CALIBRATION_SHARE, random_state=0)
    rest = train.drop(held.index)
    model = catboost.CatBoostRegressor(verbose=0, thread_count=1, allow_writing_files=False)
    model.fit(rest.drop(columns=target), rest[target], cat_features=labels)
    errors, new = (
        np.abs(model.predict(each.drop(columns=target)) - each[target].to_numpy())
        for each in (held, test)
    )
    margin = np.sort(errors)[int(np.ceil(LEVEL * (len(errors) + 1))) - 1]
    return float(np.mean(new <= margin)), float(2 * margin)


def intervals() -> None:
    print(f"{'':12}{'covered':>9}{'width':>11}{'CatBoost':>10}{'width':>11}{'ratio':>7}")
    ratios = []
    for name in REGRESSIONS:
        (train, target), (test, _) = locate(name, "train"), locate(name, "test")
        truth, answer = (
            pd.read_csv(test)[target].to_numpy(),
            default_model(name).predict(test, interval=LEVEL),
        )
        lower, upper = answer["lower"].to_numpy(), answer["upper"].to_numpy()
        covered, width = np.mean((lower <= truth) & (truth <= upper)), np.mean(upper - lower)
        theirs, their_width = split_conformal(pd.read_csv(train), pd.read_csv(test), target)
        ratios.append(width / their_width)
        cells = f"{covered:9.1%}{width:11.5g}{theirs:10.1%}{their_width:11.5g}{ratios[-1]:7.2f}"
        print(f"{name:12}{cells}", flush=True)
    print(f"Geometric mean of the ratios: {geometric_mean(ratios):.2f}")


def cpu_seconds(work: Callable[[], Any]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def as_matrix(model: TrainedModel, rows: list[Any]) -> tuple[Array, Callable[[Array], Array]]:
    """The rows as numbers, and the model as a function of those, which spares SHAP all parsing."""
    preprocessing = model.file.preprocessing
    schema, encoders = preprocessing.columns, preprocessing.inputs[0].encoders
    columns: Any = bind(schema, columns_of_rows(rows, schema, Limits()), Hints())
    labelled = {each.column for each in encoders if isinstance(each, Category)}
    coded = {name: columns[name].labels() for name in labelled}
    labels = {name: pl.Series(names) for name, (_, names) in coded.items()}

    def predict(matrix: Array) -> Array:
        cells = {
            c.name: Scalars(c.name, c.type, text=labels[c.name].gather(values.astype(int)))
            if c.name in labelled
            else Scalars(c.name, c.type, values)
            for c, values in zip(schema, matrix.T, strict=True)
        }
        return model.predict(preprocessing.encode(cells))[0][:, -1]

    numbers = [
        coded[c.name][0] if c.name in labelled else columns[c.name].numbers() for c in schema
    ]
    return np.array(numbers, np.float64).T, predict


def time_reasons(name: str) -> None:
    import shap

    model = TrainedModel.from_json(default_model(name).export(), Limits())
    predictor = Predictor(model.members, select_backend("cpu", threads=1))
    model = replace(model, compiled=predictor.predict)
    rows = pl.read_csv(locate(name, "test")[0], infer_schema_length=None).to_dicts()
    rows = (rows * 2)[:ROWS]

    def explain(some: list[Any]) -> float:
        return cpu_seconds(
            lambda: predict_rows(model, some, extras=Extras(explain=True)).to_lists()
        )

    one, many = median(explain([row]) for row in rows[:50]), explain(rows)
    matrix, predict = as_matrix(model, rows)
    explainer = shap.PermutationExplainer(predict, matrix[:100], seed=0)  # its default size
    explainer(matrix[:1], silent=True)  # which compiles its own code
    theirs = cpu_seconds(lambda: explainer(matrix[:ROWS_FOR_SHAP], silent=True))
    theirs *= ROWS / ROWS_FOR_SHAP
    print(
        f"{name:10} {matrix.shape[1]:3} columns: one row {1000 * one:.1f} ms, {ROWS:,} rows "
        f"{many:.1f} s, SHAP {theirs:.0f} s, {theirs / many:.0f} times as long",
        flush=True,
    )


def reasons() -> None:
    generator = np.random.default_rng(0)
    x = pl.DataFrame(generator.uniform(-1, 1, (6_000, 4)), schema=["a", "b", "c", "unused"])
    terms = x.select(
        pl.col("a") * 3, pl.col("b") ** 2 * 4, (pl.col("c") * 3).sin(), pl.col("unused") * 0
    )
    table = x.with_columns(y=terms.sum_horizontal() + generator.normal(0, 0.1, len(x)))
    found = epochal.fit(table[ROWS:], target="y").predict(x[:ROWS], explain=True)
    errors = {
        name: found[f"contribution_{name}"] - (terms[name][:ROWS] - terms[name].mean())
        for name in x.columns
    }
    listed = (
        f"{name} {np.sqrt(np.mean(np.square(errors[name].to_numpy()))):.3f}" for name in errors
    )
    print(f"RMSE of the terms of 3a + 4b² + sin 3c: {', '.join(listed)}")
    for name in EXPLAINED:
        time_reasons(name)


def thresholds() -> None:
    for name in PAIRS:
        (train, target), (test, _) = locate(name, "train"), locate(name, "test")
        job = {"target": target, "training": {"extra_splits": False}}
        model = epochal.fit(train, threshold={"recall": 0.8}, **job)
        recall = model.evaluate(test)["metrics"]["recall"]
        print(f"{name:14} aim: a recall of 0.8. On the test rows: {recall:.3f}", flush=True)


def main() -> None:
    parts = {part.__name__: part for part in (intervals, reasons, thresholds)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", choices=list(parts))
    names = parser.parse_args().parts or parts
    if not DATA.is_dir():
        sys.exit(f"The data sets are not in {DATA}.")
    warnings.simplefilter("ignore", epochal.EpochalWarning)
    for name in names:
        parts[name]()


if __name__ == "__main__":
    main()
