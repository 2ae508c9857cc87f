"""Keeps a running job's lease, and writes its progress and curve."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

from sqlalchemy import Connection

from epochal.app.background import StopFlag, repeating
from epochal.app.database.connection import OUTAGES, Database
from epochal.app.jobs import curve, transitions
from epochal.app.jobs.store import JobProgress
from epochal.app.jobs.transitions import Lease, LeaseLost
from epochal.problems import Notice
from gpu_engine import CurvePoint, Placement, Progress

log = logging.getLogger(__name__)


# A cancelled job is noticed at the next report. This is also a quarter of the shortest lease.
REPORT_SECONDS = 0.25
RETRY_SECONDS = 1


class WorkerStopping(Exception):
    """The worker was asked to stop, and hands its job back."""


class Reporter:
    """Training only fills a list. A thread does the writing, so training never waits for SQL."""

    def __init__(self, database: Database, lease: Lease, stopping: StopFlag) -> None:
        self._database = database
        self.lease = lease
        self._stopping = stopping
        self._lost = False
        self._writing = threading.Lock()
        self._has_own_curve = False
        self._unwritten: list[CurvePoint] = []
        self._columns: dict[str, object] = {}
        self.warnings: list[Notice] = []

    def reporting(self) -> AbstractContextManager[None]:
        return repeating(f"report on {self.lease.job_id}", self._report, REPORT_SECONDS)

    def on_placement(self, placement: Placement) -> None:
        self._columns = {**self._columns, "device": placement.device}
        if placement.warning:
            self.warn([Notice(code="gpu_fallback", detail=placement.warning)])

    def warn(self, warnings: list[Notice]) -> None:
        self.warnings = list(dict.fromkeys([*self.warnings, *warnings]))
        self._columns = {**self._columns, "warnings": self.warnings}

    def withdraw_warning(self, code: str) -> None:
        if any(each.code == code for each in self.warnings):
            self.warnings = [each for each in self.warnings if each.code != code]
            self.warn([])

    def on_progress(self, progress: Progress) -> None:
        """The engine's callback. Raising here is how training is stopped."""
        self._unwritten.extend(progress.points)
        shown = JobProgress.model_validate(progress, from_attributes=True)
        self._columns = {**self._columns, "progress": shown}
        self.raise_if_interrupted()

    @property
    def is_interrupted(self) -> bool:
        return self._lost or self._stopping.is_set

    def raise_if_interrupted(self) -> None:
        if self.is_interrupted:
            raise LeaseLost(self.lease) if self._lost else WorkerStopping

    def retry_on_outage[T](self, action: Callable[[], T]) -> T:
        """Repeat `action` for as long as the database fails it, and the job is ours to run."""
        is_logged = False
        while True:
            try:
                return action()
            except OUTAGES as error:
                if not is_logged:
                    log.warning("%s: waiting for the database: %s", self.lease.job_id, error)
                is_logged = True
            self.raise_if_interrupted()
            time.sleep(RETRY_SECONDS)

    @contextmanager
    def transaction(self, *, durable: bool = False) -> Iterator[Connection]:
        """A transaction that is past the fence, and holds all that was reported so far."""
        with self._writing:
            columns, points = self._columns, self._unwritten.copy()
            with self._database.write(durable=durable) as connection:
                transitions.renew(connection, self.lease, **columns)
                if points:
                    # Every attempt reports its curve whole, the part before its checkpoint too.
                    if not self._has_own_curve:
                        curve.clear(connection, self.lease.job_id)
                    curve.append(connection, self.lease.job_id, points)
                yield connection
            self._has_own_curve |= bool(points)
            del self._unwritten[: len(points)]

    def _report(self) -> None:
        try:
            with self.transaction():
                pass
        except LeaseLost:
            self._lost = True
