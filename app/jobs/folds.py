"""Cross-validation. Each fold is a job that keeps no model, and their parent runs after them."""

import statistics
from typing import Any

from sqlalchemy import Connection, select

from epochal.app.database.connection import Database
from epochal.app.database.schema import jobs
from epochal.app.jobs import transitions
from epochal.app.jobs.transitions import Status
from epochal.problems import Problem

Figures = dict[str, Any]


def report(connection: Connection, job_id: str) -> Figures:
    """A job's `metrics.folds`, once all its folds have succeeded."""
    folds = select(jobs.c.id, jobs.c.fold, jobs.c.metrics).where(jobs.c.parent_id == job_id)
    rows = connection.execute(folds.order_by(jobs.c.fold)).all()
    each = [{"fold": row.fold, "job_id": row.id, **row.metrics} for row in rows]
    known = {
        name: [row.metrics[name] for row in rows if row.metrics[name] is not None]
        for name, figure in rows[0].metrics.items()
        if not isinstance(figure, dict)
    }
    result = {
        "k": len(rows),
        "each": each,
        "mean": {name: statistics.fmean(own) if own else None for name, own in known.items()},
        "std": {name: statistics.stdev(own) if own[1:] else None for name, own in known.items()},
    }
    if "test" in each[0]:  # a brain.js model
        best = min(reversed(each), key=lambda fold: fold["test"]["error"])
        result |= {"stats": _pooled([fold["test"] for fold in each]), "best_fold": best["fold"]}
    return result


def _pooled(tests: list[Figures]) -> Figures:
    """brain.js's `stats`: the folds' counts summed, and the shares that follow from the sums."""
    counted = ("total", "misclassified", "truePos", "trueNeg", "falsePos", "falseNeg")
    sums = {name: sum(test[name] for test in tests) for name in counted if name in tests[0]}
    if (hits := sums.get("truePos")) is None:
        return sums
    return sums | {
        "precision": hits / max(1, hits + sums["falsePos"]),
        "recall": hits / max(1, hits + sums["falseNeg"]),
        "accuracy": (hits + sums["trueNeg"]) / sums["total"],
    }


def fail_parents(database: Database) -> None:
    """A job fails with its first failed fold, and its other folds are cancelled."""
    fold = jobs.alias("fold")
    doomed = (
        select(jobs.c.id, fold.c.fold, fold.c.error)
        .join(fold, fold.c.parent_id == jobs.c.id)
        .where(jobs.c.status == Status.QUEUED, fold.c.status == Status.FAILED)
    )
    with database.read() as connection:
        found = connection.execute(doomed.order_by(fold.c.fold)).all()
    for job_id, number, error in found:
        problem = Problem(**error | {"detail": f"Fold {number} failed: {error['detail']}"})
        with database.write() as connection:
            transitions.fail_queued(connection, job_id, problem)
            transitions.cancel(connection, job_id)
