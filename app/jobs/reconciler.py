"""Puts right what a crash left behind. Every API and worker process runs it."""

from contextlib import AbstractContextManager

from sqlalchemy import select

from app.background import repeating
from app.database.connection import Database
from app.database.schema import jobs
from app.jobs import transitions
from app.jobs.queue import JobQueue

PERIOD_SECONDS = 1


def reconciling(database: Database, queue: JobQueue | None) -> AbstractContextManager[None]:
    return repeating("reconcile jobs", lambda: reconcile(database, queue), PERIOD_SECONDS)


def reconcile(database: Database, queue: JobQueue | None) -> None:
    with database.read() as connection:
        any_expired = transitions.has_expired_leases(connection)
    if any_expired:
        with database.write() as connection:
            transitions.expire_leases(connection)
    if queue:
        with database.read() as connection:
            queued = connection.execute(
                select(jobs.c.id, jobs.c.requested_device)
                .where(jobs.c.status == transitions.Status.QUEUED)
                .order_by(jobs.c.id)
            ).all()
        queue.restore((job.id, job.requested_device) for job in queued)
