"""Cross-validation: the metrics of one fold, and of all folds together."""

import statistics
from typing import Any

from epochal.features import metrics
from epochal.model.document import TrainedModel
from epochal.planning.job_rows import JobRows

_FROM_TRAINING = ("error", "epochs", "iterations", "training_rows")


def score_fold(model: TrainedModel, rows: JobRows) -> dict[str, Any]:
    """The metrics on the rows that the fold tests."""
    file, test = model.file, rows.test
    assert test is not None
    scores = {name: file.metrics[name] for name in _FROM_TRAINING if name in file.metrics}
    scores |= rows.score(file, test, model.predict(test.inputs(file.preprocessing)))
    return metrics.json_safe(scores | {"test_rows": len(test)})


def summarize_folds(folds: list[dict[str, Any]]) -> dict[str, Any]:
    """A job's `metrics.folds`. Each fold has its metrics, its number and perhaps its job's id."""
    known = {
        name: [fold[name] for fold in folds if fold[name] is not None]
        for name, value in folds[0].items()
        if name != "fold" and not isinstance(value, dict | str)
    }
    return {
        "k": len(folds),
        "each": folds,
        "mean": {name: statistics.fmean(xs) if xs else None for name, xs in known.items()},
        "std": {name: statistics.stdev(xs) if xs[1:] else None for name, xs in known.items()},
    }
