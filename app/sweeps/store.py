"""Sweeps and their trials in the database."""

from dataclasses import dataclass, fields
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field
from sqlalchemy import Connection, RowMapping, delete, func, select, update

from epochal.app.database.connection import Now
from epochal.app.database.pages import Page, PageRequest, read_page
from epochal.app.database.schema import jobs, sweeps, trials
from epochal.app.fleet import store as fleet
from epochal.app.jobs import store as job_store
from epochal.app.jobs import transitions
from epochal.app.status import UNFINISHED, Status
from epochal.app.sweeps.spec import Metric, Point, SweepSpec
from epochal.problems import Cause, Notice, Problem

TrialStatus = Literal["queued", "running", "succeeded", "failed", "cancelled", "pruned"]


@dataclass(frozen=True)
class Trial:
    """A row of `trials`, with the status of its job."""

    number: int
    point: Point
    job_id: str | None
    job_status: str | None
    loss_scale: str | None
    intermediate_values: list[float]
    outcome: str | None
    score: float | None
    model_id: str | None
    error: dict[str, Any] | None


class TrialView(BaseModel):
    number: int = Field(description="From 1")
    status: TrialStatus
    params: dict[str, Any]
    score: float | None = Field(description="Its figure for the sweep's `metric`")
    job_id: str | None = Field(description="Null if its fields could not go together in a job")
    model_id: str | None
    error: Cause | None


class SweepProgress(BaseModel):
    trials: int
    ended: int


class SweepSummary(BaseModel):
    id: str
    status: Status
    name: str | None = Field(description="The name that the best model gets in the end")
    metric: Metric
    direction: Literal["minimize", "maximize"]
    progress: SweepProgress
    best_trial: int | None = Field(description="The best so far, of those that have a model")
    best_score: float | None
    best_model_id: str | None
    error: Cause | None
    warnings: list[Notice]
    spec: dict[str, Any] = Field(description="The request, resolved")
    created_at: datetime
    finished_at: datetime | None


class SweepView(SweepSummary):
    trials: list[TrialView]


class SweepFilter(PageRequest):
    status: Status | None = None


def get(connection: Connection, sweep_id: str) -> SweepView:
    row = _row(connection, sweep_id)
    spec = SweepSpec.model_validate(row["spec"])
    shown = [
        TrialView.model_validate(
            vars(trial) | {"status": _status_of(trial), "params": spec.params(trial.point)}
        )
        for trial in trials_of(connection, sweep_id)
    ]
    return SweepView(**dict(_summary(connection, row)), trials=shown)


def _status_of(trial: Trial) -> str:
    """One whose job has just ended is running until its score is in."""
    return trial.outcome or (Status.QUEUED if trial.job_status == Status.QUEUED else Status.RUNNING)


def page(connection: Connection, request: SweepFilter) -> Page[SweepSummary]:
    query = select(sweeps)
    if request.status:
        query = query.where(sweeps.c.status == request.status)
    return read_page(connection, query, request, lambda row: _summary(connection, row))


def seconds_left(connection: Connection, sweep_id: str) -> float | None:
    """None once the sweep has ended. Until then nobody knows."""
    return float("inf") if _row(connection, sweep_id)["status"] in UNFINISHED else None


def unfinished(connection: Connection) -> dict[str, SweepSpec]:
    query = select(sweeps.c.id, sweeps.c.spec).where(sweeps.c.status.in_(UNFINISHED))
    rows = connection.execute(query.order_by(sweeps.c.id))
    return {row.id: SweepSpec.model_validate(row.spec) for row in rows}


def trials_of(connection: Connection, sweep_id: str) -> list[Trial]:
    columns = [trials.c[field.name] for field in fields(Trial) if field.name in trials.c]
    query = (
        select(*columns, job_store.SHOWN_STATUS.label("job_status"))
        .select_from(trials.outerjoin(jobs, jobs.c.id == trials.c.job_id))
        .where(trials.c.sweep_id == sweep_id)
        .order_by(trials.c.number)
    )
    return [Trial(**row) for row in connection.execute(query).mappings()]


def best_trial(connection: Connection, sweep_id: str, spec: SweepSpec) -> RowMapping | None:
    """Of those that still have their model, and the earliest on a tie."""
    order = trials.c.score.desc() if spec.direction == "maximize" else trials.c.score
    query = select(trials.c.number, trials.c.score, trials.c.model_id).where(
        trials.c.sweep_id == sweep_id, trials.c.score.is_not(None), trials.c.model_id.is_not(None)
    )
    return connection.execute(query.order_by(order, trials.c.number).limit(1)).mappings().first()


def hold(connection: Connection, sweep_id: str, **columns: Any) -> bool:
    """Lock the sweep and set these columns, unless it has ended. Every write to one begins so."""
    is_open = (sweeps.c.id == sweep_id) & sweeps.c.status.in_(UNFINISHED)
    change = update(sweeps).where(is_open).values({"status": Status.RUNNING} | columns)
    return connection.execute(change).rowcount > 0


def update_trial(connection: Connection, sweep_id: str, number: int, **columns: Any) -> None:
    """A trial that has ended stays as it is."""
    is_it = (trials.c.sweep_id == sweep_id) & (trials.c.number == number)
    connection.execute(update(trials).where(is_it, trials.c.outcome.is_(None)).values(columns))


def settle(connection: Connection, sweep_id: str, metric: Metric, trial: Trial) -> None:
    """Copy the result of the trial's job, which has ended."""
    job = connection.execute(select(jobs).where(jobs.c.id == trial.job_id)).one()
    scores = job.metrics or {}
    scores = scores["folds"]["mean"] if "folds" in scores else scores
    result = {"outcome": job.status, "model_id": job.model_id, "error": job.error}
    update_trial(connection, sweep_id, trial.number, score=scores.get(metric), **result)


def stop(connection: Connection, sweep_id: str, problem: Problem | None = None) -> None:
    """Cancel the sweep and its trials in flight, or with a `problem` fail it."""
    metric = _row(connection, sweep_id)["spec"]["metric"]
    status = Status.FAILED if problem else Status.CANCELLED
    error = problem and Cause.model_validate(problem)
    if hold(connection, sweep_id, status=status, error=error, finished_at=Now()):
        for trial in trials_of(connection, sweep_id):
            if trial.job_id and not trial.outcome:
                transitions.cancel(connection, trial.job_id)
                settle(connection, sweep_id, metric, trial)


def remove(connection: Connection, sweep_id: str) -> None:
    if (status := _row(connection, sweep_id)["status"]) in UNFINISHED:
        detail = f"The sweep is {status}. Cancel it first, with POST /sweeps/{sweep_id}/cancel."
        raise Problem("sweep_unfinished", detail)
    connection.execute(delete(sweeps).where(sweeps.c.id == sweep_id))
    job_store.remove_with_folds(connection, jobs.c.sweep_id == sweep_id)


def _row(connection: Connection, sweep_id: str) -> RowMapping:
    row = connection.execute(select(sweeps).where(sweeps.c.id == sweep_id)).mappings().first()
    if row is None:
        raise Problem("sweep_not_found", f"No sweep has the id {sweep_id!r}.")
    return row


def _summary(connection: Connection, row: RowMapping) -> SweepSummary:
    spec = SweepSpec.model_validate(row["spec"])
    ended = select(func.count(trials.c.outcome)).where(trials.c.sweep_id == row["id"])
    best = best_trial(connection, row["id"], spec)
    summary = SweepSummary.model_validate(
        {
            **row,
            "name": spec.job.get("name"),
            "metric": spec.metric,
            "direction": spec.direction,
            "progress": {"trials": spec.trials, "ended": connection.scalar(ended)},
            "best_trial": best and best["number"],
            "best_score": best and best["score"],
            "best_model_id": best and best["model_id"],
        }
    )
    if summary.status in UNFINISHED:
        device = spec.job.get("device", "auto")
        summary.warnings += job_store.no_worker(device, fleet.accepted_devices(connection))
    return summary
