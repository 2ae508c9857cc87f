"""Jobs as users see them. Their status changes only through `app.jobs.transitions`."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement, Connection, RowMapping, delete, select

from app.database.pages import Page, PageRequest, read_page
from app.database.schema import jobs
from app.fleet import store as fleet
from app.ids import is_id
from app.jobs.selection import ColumnUse
from app.jobs.transitions import UNFINISHED, Status
from app.problems import Cause, Notice, Problem


class JobProgress(BaseModel):
    epoch: int = Field(0, description="Epochs finished")
    epochs: int
    samples_per_s: float | None = None
    eta_s: float | None = None


class JobView(BaseModel):
    id: str
    status: Status
    attempt: int = Field(description="0 until a worker starts it; above 1 if a worker was lost")
    device: str | None = Field(description="Where it runs or ran: `cpu` or `cuda`")
    progress: JobProgress
    metrics: dict[str, Any] | None
    stop_reason: str | None
    model_id: str | None
    error: Cause | None
    warnings: list[Notice]
    columns: list[ColumnUse] = Field(description="What each column is used for")
    spec: dict[str, Any] = Field(description="The request, fully resolved: post it to repeat it")
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


def get(connection: Connection, job_id: str) -> JobView:
    row = connection.execute(select(jobs).where(_has_id(job_id))).mappings().first()
    if row is None:
        raise _not_found(job_id)
    return _view(row, fleet.accepted_devices(connection))


def status(connection: Connection, job_id: str) -> Status:
    found = connection.scalar(select(jobs.c.status).where(_has_id(job_id)))
    if found is None:
        raise _not_found(job_id)
    return Status(found)


def seconds_left(connection: Connection, job_id: str) -> float | None:
    """How long the job should still take: 0 if that is not known, and None once it has ended."""
    row = connection.execute(select(jobs.c.status, jobs.c.progress).where(_has_id(job_id))).first()
    if row is None:
        raise _not_found(job_id)
    return (row.progress.get("eta_s") or 0) if row.status in UNFINISHED else None


def page(connection: Connection, request: PageRequest, only: Status | None) -> Page[JobView]:
    accepted = fleet.accepted_devices(connection)
    query = select(jobs) if only is None else select(jobs).where(jobs.c.status == only)
    return read_page(connection, query, request, lambda row: _view(row, accepted))


def remove(connection: Connection, job_id: str) -> None:
    if (current := status(connection, job_id)) in UNFINISHED:
        detail = f"The job is {current}. Cancel it first, with POST /jobs/{job_id}/cancel."
        raise Problem("job_unfinished", detail, status=409)
    connection.execute(delete(jobs).where(jobs.c.id == job_id))


def require_unused(connection: Connection, input_id: str, uses_it: ColumnElement[bool]) -> None:
    """Refuse to go on if an unfinished job needs that dataset or model."""
    users = select(jobs.c.id).where(uses_it, jobs.c.status.in_(UNFINISHED))
    if job_id := connection.scalar(users.limit(1)):
        detail = f"{input_id} is in use by {job_id}. Wait for that job to end, or cancel it."
        raise Problem("in_use", detail, status=409)


def _has_id(job_id: str) -> ColumnElement[bool]:
    if not is_id(job_id):
        raise _not_found(job_id)
    return jobs.c.id == job_id


def _view(row: RowMapping, accepted_devices: set[str]) -> JobView:
    job = JobView.model_validate({**row, "columns": row["column_uses"]})
    if job.status is Status.QUEUED and row["requested_device"] not in accepted_devices:
        needed = "worker with a GPU" if row["requested_device"] == "cuda" else "worker"
        detail = f"No {needed} is alive. The job waits until one starts: `epochal worker`."
        job.warnings.append(Notice(code="no_worker", detail=detail))
    return job


def _not_found(job_id: str) -> Problem:
    return Problem("job_not_found", f"No job has the id {job_id!r}.", status=404)
