"""Answers and metrics for a whole file, and a large file's way from upload to answers."""

import io
import subprocess
import sys
from functools import partial

import pandas as pd
from sklearn import metrics
from sklearn.inspection import permutation_importance
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import RobustScaler

from benchmarks.wide.case import Bench, Case, Contest
from benchmarks.wide.columns import one_epoch
from benchmarks.wide.inputs import TARGET, saved, table

_COLUMNS, _HIDDEN = {"number": 30}, [64, 64]
_ROWS_FOR_IMPORTANCE = 2_000  # as many as Epochal samples
_SCRIPT = """
import sys, pandas
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import RobustScaler
frame = pandas.read_csv(sys.argv[1])
labels, inputs = frame.pop(sys.argv[2]), RobustScaler().fit_transform(frame)
model = MLPClassifier((64, 64), batch_size=256, max_iter=1).fit(inputs, labels)
pandas.DataFrame(model.predict_proba(inputs)).to_csv(sys.argv[3])
"""


def _models(bench: Bench) -> tuple[str, Pipeline]:
    """The same network, trained by each side."""
    frame = table(2_000, _COLUMNS)
    job = bench.api.train(one_epoch(bench.upload(saved(frame, "csv")), _HIDDEN))
    labels = frame.pop(TARGET)
    theirs = make_pipeline(RobustScaler(), MLPClassifier(_HIDDEN, max_iter=1))
    return job["model_id"], theirs.fit(frame, labels)


def _predict(bench: Bench, model: str, data: bytes, accept: str = "text/csv") -> None:
    bench.send(f"/predict?model={model}", data, accept).raise_for_status()


def _file(accept: str, bench: Bench, rows: int) -> Contest:
    (ours, theirs), data = _models(bench), saved(table(rows, _COLUMNS), "csv")

    def with_scikit_learn() -> object:
        chances = theirs.predict_proba(pd.read_csv(io.BytesIO(data)).drop(columns=TARGET))
        answers = pd.DataFrame(chances).assign(prediction=theirs.classes_[chances.argmax(axis=1)])
        return answers.to_csv() if accept == "text/csv" else answers.to_json(orient="records")

    return Contest(partial(_predict, bench, ours, data, accept), with_scikit_learn)


def _evaluate(bench: Bench, rows: int) -> Contest:
    (ours, theirs), frame = _models(bench), table(rows, _COLUMNS)
    dataset, labels = bench.upload(saved(frame, "parquet"), "parquet"), frame.pop(TARGET)

    def with_scikit_learn() -> None:
        chances = theirs.predict_proba(frame)
        metrics.confusion_matrix(labels, theirs.classes_[chances.argmax(axis=1)])
        metrics.log_loss(labels, chances)
        metrics.roc_auc_score(labels, chances, multi_class="ovr")
        sample = frame[:_ROWS_FOR_IMPORTANCE], labels[:_ROWS_FOR_IMPORTANCE]
        permutation_importance(theirs, *sample, scoring="neg_log_loss", n_repeats=1)

    return Contest(partial(bench.api.evaluate, ours, dataset=dataset), with_scikit_learn)


def _whole_way(bench: Bench, rows: int) -> Contest:
    data = saved(table(rows, _COLUMNS), "csv")

    def ours() -> None:
        job = bench.api.train(one_epoch(bench.upload(data), _HIDDEN))
        _predict(bench, job["model_id"], data)

    return Contest(ours, lambda: pd.read_csv(io.BytesIO(data)))


def _commands(bench: Bench, rows: int) -> Contest:
    file, spec, answers = (bench.folder / name for name in ("rows.csv", "job.json", "answers.csv"))
    file.write_bytes(saved(table(rows, _COLUMNS), "csv"))
    pd.Series(one_epoch("", _HIDDEN)).drop("dataset").to_json(spec)

    def ours() -> None:
        bench.command("train", file, "--spec", spec, "--name", "bench", "--promote")
        bench.command("predict", "bench", file, "--output", answers)

    script = [sys.executable, "-W", "ignore", "-c", _SCRIPT, file, TARGET, answers]
    return Contest(ours, partial(subprocess.run, script, check=True))


_PEER = "pandas, scikit-learn's MLP"
CASES = [
    Case("predict file, as CSV", 10_000, "rows", _PEER, partial(_file, "text/csv")),
    Case("predict file, as JSON", 10_000, "rows", _PEER, partial(_file, "application/json")),
    Case("evaluate", 20_000, "rows", "scikit-learn's MLP and metrics", _evaluate),
    Case("commands train, predict", 10_000, "rows", f"a script: {_PEER}", _commands),
    Case("upload, one epoch, scoring", 75_000, "rows", "pandas.read_csv alone", _whole_way, 10),
]
