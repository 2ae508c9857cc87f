"""Every change of a job's status. Each is one guarded statement, never a read and then a write.

queued -> running -> succeeded | failed, with running -> queued when a worker stops or is lost,
and queued | running -> cancelled. A job with folds stays queued until they have succeeded, or
goes queued -> failed with one of them.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

from sqlalchemy import ColumnElement, Connection, Executable, and_, exists, select, update

from epochal.app.database.connection import Now
from epochal.app.database.schema import jobs
from epochal.app.fleet.store import Worker
from epochal.app.jobs import checkpoints, outbox
from epochal.app.jobs.routing import NEEDED_DEVICE
from epochal.app.status import UNFINISHED, Status
from epochal.problems import Cause, Notice, Problem

MAX_ATTEMPTS = 3


_fold = jobs.alias("fold")
IS_READY = (jobs.c.status == Status.QUEUED) & ~exists().where(
    _fold.c.parent_id == jobs.c.id, _fold.c.status != Status.SUCCEEDED
)


@dataclass(frozen=True)
class Lease:
    """A worker's right to write to a job. It ends when the job leaves this attempt."""

    job_id: str
    attempt: int
    worker_id: str
    seconds: float


class LeaseLost(Exception):
    """The job was cancelled, or given to another worker."""


def oldest_claimable(connection: Connection, worker: Worker) -> str | None:
    job_id: str | None = connection.scalar(_oldest_claimable(worker.accepts))
    return job_id


@cache  # an idle worker asks many times a second, and building it costs more than running it
def _oldest_claimable(devices: tuple[str, ...]) -> Executable:
    return select(jobs.c.id).where(_claimable(devices)).order_by(jobs.c.id).limit(1)


def claim(connection: Connection, job_id: str, worker: Worker, seconds: float) -> Lease | None:
    """queued -> running, or None if the job is not, or no longer, this worker's to take."""
    attempt = connection.scalar(
        update(jobs)
        .where(jobs.c.id == job_id, _claimable(worker.accepts))
        .values(
            status=Status.RUNNING,
            attempt=jobs.c.attempt + 1,
            worker_id=worker.id,
            lease_expires_at=Now() + seconds,
            started_at=Now(),
        )
        .returning(jobs.c.attempt)
    )
    return None if attempt is None else Lease(job_id, attempt, worker.id, seconds)


def renew(connection: Connection, lease: Lease, **columns: Any) -> None:
    """Extend the lease, and set the given columns. Call it before any other write for the job."""
    _update_leased(connection, lease, lease_expires_at=Now() + lease.seconds, **columns)


def release(connection: Connection, lease: Lease) -> None:
    """running -> queued, for a worker that was asked to stop. The attempt is not counted."""
    _update_leased(connection, lease, attempt=lease.attempt - 1, **_requeued())


def leave_to_gpu(connection: Connection, lease: Lease) -> None:
    """running -> queued for a worker with a GPU. The attempt is not counted."""
    _update_leased(connection, lease, attempt=lease.attempt - 1, prefers_gpu=True, **_requeued())


def retry_or_fail(connection: Connection, lease: Lease, problem: Problem) -> None:
    """running -> queued for another worker to try, or -> failed after the last attempt."""
    outcome = _failed(problem) if lease.attempt >= MAX_ATTEMPTS else _requeued()
    _update_leased(connection, lease, **outcome)


def succeed(
    connection: Connection,
    lease: Lease,
    *,
    model_id: str | None,
    metrics: dict[str, Any],
    stop_reason: str,
    warnings: list[Notice],
) -> None:
    _update_leased(
        connection,
        lease,
        model_id=model_id,
        metrics=metrics,
        stop_reason=stop_reason,
        warnings=warnings,
        **_ended(Status.SUCCEEDED),
    )


def fail(connection: Connection, lease: Lease, problem: Problem) -> None:
    _update_leased(connection, lease, **_failed(problem))


def fail_queued(connection: Connection, job_id: str, problem: Problem) -> None:
    _update(connection, (jobs.c.id == job_id) & (jobs.c.status == Status.QUEUED), _failed(problem))


def cancel(connection: Connection, job_id: str) -> bool:
    """queued | running -> cancelled, for the job and then its folds. False if it had ended.

    A worker finds out when its next write is refused.
    """
    is_unfinished, cancelled = jobs.c.status.in_(UNFINISHED), _ended(Status.CANCELLED)
    was_unfinished = _update(connection, (jobs.c.id == job_id) & is_unfinished, cancelled)
    _update(connection, (jobs.c.parent_id == job_id) & is_unfinished, cancelled)
    return was_unfinished


def has_expired_leases(connection: Connection) -> bool:
    return connection.scalar(select(jobs.c.id).where(_expired()).limit(1)) is not None


def find_overdue(connection: Connection) -> list[str]:
    """The jobs whose lease has ended. This writes, to prove that their workers could have, too."""
    touched = update(jobs).where(_expired()).values(lease_expires_at=Now() - 1)
    return list(connection.scalars(touched.returning(jobs.c.id)))


def expire_leases(connection: Connection, job_ids: list[str]) -> None:
    """running -> queued for jobs whose worker fell silent, or -> failed after the last attempt."""
    lost = Problem(
        "worker_lost",
        f"The worker died or froze in each of {MAX_ATTEMPTS} attempts at this job. "
        "The usual cause is that the system ended it for lack of memory: see the worker's log.",
    )
    overdue, was_last = _expired() & jobs.c.id.in_(job_ids), jobs.c.attempt >= MAX_ATTEMPTS
    _update(connection, overdue & was_last, _failed(lost))
    _update(connection, overdue & ~was_last, _requeued())


def _update_leased(connection: Connection, lease: Lease, **columns: Any) -> None:
    is_held = and_(
        jobs.c.id == lease.job_id,
        jobs.c.status == Status.RUNNING,
        jobs.c.attempt == lease.attempt,
        jobs.c.worker_id == lease.worker_id,  # a job that was handed back reuses its attempt
    )
    if not _update(connection, is_held, columns):
        raise LeaseLost(lease)


def _update(connection: Connection, which: ColumnElement[bool], columns: dict[str, Any]) -> bool:
    """Whether any job was changed. One that ends loses its checkpoints, and is announced."""
    changed = connection.scalars(update(jobs).where(which).values(columns).returning(jobs.c.id))
    job_ids = changed.all()
    if "finished_at" in columns:
        for job_id in job_ids:
            checkpoints.clear(connection, job_id)
            outbox.add(connection, job_id)
    return bool(job_ids)


def _claimable(devices: tuple[str, ...]) -> ColumnElement[bool]:
    return IS_READY & NEEDED_DEVICE.in_(devices)


def _expired() -> ColumnElement[bool]:
    return (jobs.c.status == Status.RUNNING) & (jobs.c.lease_expires_at < Now())


def _requeued() -> dict[str, Any]:
    return {"status": Status.QUEUED, "lease_expires_at": None, "worker_id": None, "device": None}


def _ended(status: Status) -> dict[str, Any]:
    return {"status": status, "lease_expires_at": None, "finished_at": Now()}


def _failed(problem: Problem) -> dict[str, Any]:
    return {**_ended(Status.FAILED), "error": Cause.model_validate(problem)}
