"""Keeps a running job's lease, and writes its progress and curve."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager

from sqlalchemy import Connection

from app.background import StopFlag, repeating
from app.database.connection import Database
from app.jobs import curve, transitions
from app.jobs.store import JobProgress
from app.jobs.transitions import Lease, LeaseLost
from app.problems import Notice
from gpu_engine import CurvePoint, Placement, Progress

# A cancelled job is noticed at the next report. This is also a quarter of the shortest lease.
REPORT_SECONDS = 0.25


class WorkerStopping(Exception):
    """The worker was asked to stop, and hands its job back."""


class Reporter:
    """Training only fills a list. A thread does the writing, so training never waits for SQL."""

    def __init__(self, database: Database, lease: Lease, stopping: StopFlag) -> None:
        self._database = database
        self._lease = lease
        self._stopping = stopping
        self._lost = False
        self._unwritten: list[CurvePoint] = []
        self._columns: dict[str, object] = {}
        self.warnings: list[Notice] = []

    def reporting(self) -> AbstractContextManager[None]:
        return repeating(f"report on {self._lease.job_id}", self._report, REPORT_SECONDS)

    def on_placement(self, placement: Placement) -> None:
        self._columns = {**self._columns, "device": placement.device}
        if placement.warning:
            self.warn([Notice(code="gpu_fallback", detail=placement.warning)])

    def warn(self, warnings: list[Notice]) -> None:
        self.warnings = list(dict.fromkeys([*self.warnings, *warnings]))
        self._columns = {**self._columns, "warnings": self.warnings}

    def on_progress(self, progress: Progress) -> None:
        """The engine's callback. Raising here is how training is stopped."""
        self._unwritten.extend(progress.points)
        shown = JobProgress.model_validate(progress, from_attributes=True)
        self._columns = {**self._columns, "progress": shown}
        if self._lost:
            raise LeaseLost(self._lease)
        if self._stopping.is_set:
            raise WorkerStopping

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """A transaction that is past the fence, and holds all that was reported so far."""
        columns, points = self._columns, self._unwritten.copy()
        with self._database.write() as connection:
            transitions.renew(connection, self._lease, **columns)
            curve.append(connection, self._lease.job_id, points)
            yield connection
        del self._unwritten[: len(points)]

    def _report(self) -> None:
        try:
            with self.transaction():
                pass
        except LeaseLost:
            self._lost = True
