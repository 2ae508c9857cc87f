"""Cross-validation. Each fold is a job that keeps no model, and their parent runs after them."""

from typing import Any

from sqlalchemy import Connection, select

from epochal.app.database.connection import Database
from epochal.app.database.schema import jobs
from epochal.app.jobs import transitions
from epochal.app.status import Status
from epochal.problems import Problem

_fold = jobs.alias("fold")
_FAILED_FOLDS = (
    select(jobs.c.id, _fold.c.fold, _fold.c.error)
    .join(_fold, _fold.c.parent_id == jobs.c.id)
    .where(jobs.c.status == Status.QUEUED, _fold.c.status == Status.FAILED)
    .order_by(_fold.c.fold)
)


def first_ids(connection: Connection, job_id: str, count: int) -> list[str]:
    folds = select(jobs.c.id).where(jobs.c.parent_id == job_id, jobs.c.status == Status.QUEUED)
    return list(connection.scalars(folds.order_by(jobs.c.fold).limit(count)))


def read_metrics(connection: Connection, job_id: str) -> list[dict[str, Any]]:
    """Of each of a job's folds, once all have succeeded."""
    folds = select(jobs.c.id, jobs.c.fold, jobs.c.metrics).where(jobs.c.parent_id == job_id)
    rows = connection.execute(folds.order_by(jobs.c.fold))
    return [{"fold": row.fold, "job_id": row.id, **row.metrics} for row in rows]


def fail_parents(database: Database) -> None:
    """A job fails with its first failed fold, and its other folds are cancelled."""
    with database.read() as connection:
        found = connection.execute(_FAILED_FOLDS).all()
    for job_id, number, error in found:
        problem = Problem(**error | {"detail": f"Fold {number} failed: {error['detail']}"})
        with database.write() as connection:
            transitions.fail_queued(connection, job_id, problem)
            transitions.cancel(connection, job_id)
