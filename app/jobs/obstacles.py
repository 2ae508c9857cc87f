"""Why queued jobs wait."""

import logging
from bisect import bisect_left
from collections.abc import Iterable
from contextlib import AbstractContextManager

from sqlalchemy import Connection, select

from epochal.app.background import repeating
from epochal.app.database.connection import Database
from epochal.app.database.disk import why_unwritable
from epochal.app.database.schema import jobs
from epochal.app.fleet import store as fleet
from epochal.app.jobs.queue import JobQueue
from epochal.app.jobs.store import JobView, no_worker
from epochal.app.jobs.transitions import IS_READY
from epochal.app.status import Status
from epochal.problems import Notice

log = logging.getLogger(__name__)

PERIOD_SECONDS = 2


class Obstacles:
    """Looks for faults in the background, so that a frozen Redis holds up no look at a job."""

    def __init__(self, database: Database, queue: JobQueue | None) -> None:
        self._database = database
        self._queue = queue
        self._faults: list[Notice] = []

    def watching(self) -> AbstractContextManager[None]:
        return repeating("look for what holds jobs up", self.find_faults, PERIOD_SECONDS)

    def find_faults(self) -> list[Notice]:
        faults = []
        if cause := why_unwritable(self._database):
            detail = f"{cause} No job can be accepted, start or end until that is put right."
            faults.append(Notice(code="database_unwritable", detail=detail))
        if self._queue and (cause := self._queue.why_unusable()):
            detail = f"{cause} Workers take jobs from the database meanwhile, a little later."
            faults.append(Notice(code="redis_unusable", detail=detail))
        for fault in faults:
            if fault not in self._faults:
                log.warning(fault.detail)
        self._faults = faults
        return faults

    @property
    def redis_fails(self) -> bool:
        return any(fault.code == "redis_unusable" for fault in self._faults)

    def explain(self, connection: Connection, views: Iterable[JobView]) -> None:
        """Add to each queued job why it waits."""
        if not (queued := [job for job in views if job.status is Status.QUEUED]):
            return
        is_in_line = IS_READY | (jobs.c.status == Status.RUNNING)
        earlier = select(jobs.c.id).where(is_in_line, jobs.c.id < max(job.id for job in queued))
        in_line = sorted(connection.scalars(earlier))  # ids rise with time
        for job in queued:
            job.jobs_ahead = bisect_left(in_line, job.id)
            job.warnings += self._faults


def missing_workers(connection: Connection) -> list[Notice]:
    """For the queued jobs that no live worker can take."""
    accepted = fleet.accepted_devices(connection)
    wanted = select(jobs.c.requested_device).where(jobs.c.status == Status.QUEUED).distinct()
    found = (
        notice for device in connection.scalars(wanted) for notice in no_worker(device, accepted)
    )
    return list(dict.fromkeys(found))
