"""Puts right what a crash left behind. Every API and worker process runs it."""

import time
from contextlib import AbstractContextManager

from sqlalchemy import select

from epochal.app.background import repeating
from epochal.app.database.connection import Database
from epochal.app.database.schema import jobs
from epochal.app.jobs import folds, transitions
from epochal.app.jobs.queue import JobQueue
from epochal.app.jobs.routing import NEEDED_DEVICE

PERIOD_SECONDS = 1
# An outage of the database ends every lease. This is the live workers' time to renew theirs.
GRACE_SECONDS = 2


def reconciling(database: Database, queue: JobQueue | None) -> AbstractContextManager[None]:
    leases = LeaseWatch(database)

    def chore() -> None:
        leases.expire_overdue()
        reconcile(database, queue)

    return repeating("reconcile jobs", chore, PERIOD_SECONDS)


class LeaseWatch:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._overdue_since: dict[str, float] = {}

    def expire_overdue(self) -> None:
        earlier, self._overdue_since = (
            self._overdue_since,
            {},
        )  # an outage restarts the grace period
        with self._database.read() as connection:
            if not transitions.has_expired_leases(connection):
                return
        with self._database.write(durable=False) as connection:
            overdue, now = transitions.find_overdue(connection), time.monotonic()
            since = {job_id: earlier.get(job_id, now) for job_id in overdue}
            if lost := [job_id for job_id in since if now - since[job_id] >= GRACE_SECONDS]:
                transitions.expire_leases(connection, lost)
        self._overdue_since = since


def reconcile(database: Database, queue: JobQueue | None) -> None:
    folds.fail_parents(database)
    if queue:
        with database.read() as connection:
            queued = connection.execute(
                select(jobs.c.id, NEEDED_DEVICE).where(transitions.IS_READY).order_by(jobs.c.id)
            ).all()
        queue.restore((job_id, device) for job_id, device in queued)
