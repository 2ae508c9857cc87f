"""Jobs as users see them. Their status changes only through `epochal.app.jobs.transitions`."""

from datetime import datetime
from typing import Any

from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement, Connection, RowMapping, case, delete, func, select

from epochal.app.database.pages import Page, PageRequest, read_page
from epochal.app.database.schema import jobs, sweeps
from epochal.app.fleet import store as fleet
from epochal.app.ids import is_id
from epochal.app.references import require_no_sweep
from epochal.app.status import UNFINISHED, Status
from epochal.planning.recovery import completed_spec
from epochal.planning.selection import ColumnUse
from epochal.problems import Cause, Notice, Problem
from epochal.spec.metadata import Metadata


class JobProgress(BaseModel):
    epoch: int = Field(0, description="Epochs finished")
    epochs: int
    samples_per_s: float | None = None
    eta_s: float | None = None
    folds: int | None = Field(None, description="How many folds run before the job's own epochs")
    folds_done: int | None = None


class JobFilter(PageRequest):
    status: Status | None = None
    parent: str | None = Field(None, description="List this job's folds, which are else left out")
    sweep: str | None = Field(None, description="List only this sweep's trials")


class JobView(BaseModel):
    id: str
    status: Status
    attempt: int = Field(description="0 until a worker starts it; above 1 if a worker was lost")
    jobs_ahead: int | None = Field(
        None, description="While it is queued: how many earlier jobs are running or waiting"
    )
    device: str | None = Field(description="Where it runs or ran: `cpu` or `cuda`")
    progress: JobProgress
    metrics: dict[str, Any] | None
    stop_reason: str | None
    model_id: str | None
    error: Cause | None
    warnings: list[Notice]
    columns: list[ColumnUse] = Field(description="What each column is used for")
    spec: dict[str, Any] = Field(description="The request, fully resolved: post it to repeat it")
    metadata: Metadata = None
    parent_id: str | None = Field(description="The job of which this is a fold")
    fold: int | None = Field(description="Which of its folds, from 1")
    sweep_id: str | None = Field(description="The sweep of which this is a trial")
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


_folds = jobs.alias("folds")
_is_own_fold = _folds.c.parent_id == jobs.c.id
_FIRST_FOLD_START = select(func.min(_folds.c.started_at)).where(_is_own_fold).scalar_subquery()
# Not in WHERE, where SQLite would take the index on status and visit every job that succeeded.
_FOLDS_DONE = select(func.count().filter(_folds.c.status == Status.SUCCEEDED)).where(_is_own_fold)
# A job is queued in the table while its folds run, but to its user it is running.
SHOWN_STATUS = case(
    ((jobs.c.status == Status.QUEUED) & _FIRST_FOLD_START.is_not(None), Status.RUNNING.value),
    else_=jobs.c.status,
)
_VIEWS = select(
    jobs,
    SHOWN_STATUS.label("shown_status"),
    func.coalesce(_FIRST_FOLD_START, jobs.c.started_at).label("shown_start"),
    _FOLDS_DONE.scalar_subquery().label("folds_done"),
)


def get(connection: Connection, job_id: str) -> JobView:
    row = connection.execute(_VIEWS.where(_has_id(job_id))).mappings().first()
    if row is None:
        raise _not_found(job_id)
    return _view(row, fleet.accepted_devices(connection))


def status(connection: Connection, job_id: str) -> Status:
    found = connection.scalar(select(SHOWN_STATUS).where(_has_id(job_id)))
    if found is None:
        raise _not_found(job_id)
    return Status(found)


def seconds_left(connection: Connection, job_id: str) -> float | None:
    """How long the job should still take: 0 if that is not known, and None once it has ended."""
    row = connection.execute(select(jobs.c.status, jobs.c.progress).where(_has_id(job_id))).first()
    if row is None:
        raise _not_found(job_id)
    return (row.progress.get("eta_s") or 0) if row.status in UNFINISHED else None


def count_queued(connection: Connection) -> int:
    queued = select(func.count()).where(jobs.c.status == Status.QUEUED)
    return connection.execute(queued).scalar_one()


def page(connection: Connection, request: JobFilter) -> Page[JobView]:
    accepted = fleet.accepted_devices(connection)
    query = _VIEWS.where(jobs.c.parent_id == request.parent)
    if request.sweep is not None:
        query = query.where(jobs.c.sweep_id == request.sweep)
    if request.status in UNFINISHED:
        query = query.where(jobs.c.status.in_(UNFINISHED), SHOWN_STATUS.in_([request.status]))
    elif request.status:
        query = query.where(jobs.c.status == request.status)
    return read_page(connection, query, request, lambda row: _view(row, accepted))


def remove(connection: Connection, job_id: str) -> None:
    job = get(connection, job_id)
    if job.status in UNFINISHED:
        detail = f"The job is {job.status}. Cancel it first, with POST /jobs/{job_id}/cancel."
        raise Problem("job_unfinished", detail)
    if job.parent_id:
        detail = f"This is a fold of {job.parent_id}, and is deleted with that job."
        raise Problem("in_use", detail)
    require_no_sweep(connection, job_id, sweeps.c.id == job.sweep_id)
    remove_with_folds(connection, jobs.c.id == job_id)


def remove_with_folds(connection: Connection, which: ColumnElement[bool]) -> None:
    parents = select(jobs.c.id).where(which).correlate(None)
    connection.execute(delete(jobs).where(jobs.c.parent_id.in_(parents)))
    connection.execute(delete(jobs).where(which))


def _has_id(job_id: str) -> ColumnElement[bool]:
    if not is_id(job_id):
        raise _not_found(job_id)
    return jobs.c.id == job_id


def _view(row: RowMapping, accepted_devices: set[str]) -> JobView:
    shown = {"status": row["shown_status"], "started_at": row["shown_start"]}
    job = JobView.model_validate({**row, **shown, "columns": row["column_uses"]})
    job.metadata = job.spec.get("metadata")
    if job.columns:  # which a job has once it is planned
        job.spec = completed_spec(job.spec, job.columns)
    if job.parent_id is None and (folds := job.spec.get("folds")):
        job.progress.folds, job.progress.folds_done = folds, row["folds_done"]
    if row["status"] == Status.QUEUED:
        job.warnings += no_worker(row["requested_device"], accepted_devices)
    return job


def no_worker(device: str, accepted_devices: set[str]) -> list[Notice]:
    if device in accepted_devices:
        return []
    needed = "worker with a GPU" if device == "cuda" else "worker"
    detail = f"No {needed} is alive. The job waits until one starts: `epochal worker`."
    return [Notice(code="no_worker", detail=detail)]


def _not_found(job_id: str) -> Problem:
    return Problem("job_not_found", f"No job has the id {job_id!r}.")
