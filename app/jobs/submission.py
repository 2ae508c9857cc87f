"""From a request to a queued job. Whatever can be known before training is refused here."""

from collections.abc import Callable
from contextlib import nullcontext
from hashlib import sha256
from typing import Any

import sqlalchemy
from pydantic import BaseModel
from sqlalchemy import Connection, insert, select
from sqlalchemy.exc import IntegrityError

from epochal.app.database import blobs
from epochal.app.database.connection import Database, Now
from epochal.app.database.schema import jobs
from epochal.app.datasets import store as datasets
from epochal.app.ids import new_id
from epochal.app.jobs import inputs, store
from epochal.app.jobs.store import JobProgress
from epochal.app.jobs.transitions import Status
from epochal.app.models import promotion
from epochal.app.models.names import check_name
from epochal.limits import Limits
from epochal.planning.planner import Plan, plan_job
from epochal.problems import Problem
from epochal.spec.job import JobSpec
from epochal.tables import Table, read_rows

Columns = dict[str, Any]
Add = Callable[[Connection], str]  # inserts a row, and returns its id


def submit(database: Database, spec: JobSpec, limits: Limits, idempotency_key: str | None) -> str:
    """Commit a queued job and return its id, or the id of the job that this key already made."""
    identity = identify(spec, idempotency_key)

    def row_of(plan: Plan) -> Add:
        return lambda connection: add_job(connection, plan.spec, plan_columns(plan), **identity)

    return accept(database, spec, limits, jobs, identity, row_of)


def identify(request: BaseModel, idempotency_key: str | None) -> Columns:
    """The columns by which a repeat of this request is known."""
    if not idempotency_key:
        return {}
    return {
        "idempotency_key": _digest(idempotency_key),
        "request_digest": _digest(request.model_dump_json(exclude_unset=True)),
    }


def accept(
    database: Database,
    spec: JobSpec,
    limits: Limits,
    table: sqlalchemy.Table,
    identity: Columns,
    row_of: Callable[[Plan], Add],
) -> str:
    """Plan the job, and commit its inline rows with the row of `table` that is made of the plan."""
    if earlier := _find_earlier(database, table, identity):
        return earlier
    with database.read() as connection:
        limits.check_queue(store.count_queued(connection) + 1 + (spec.folds or 0))
    check_name(spec.name)
    inline = None if spec.data is None else read_rows(spec.data, limits)
    if inline is not None:
        spec = spec.model_copy(update={"data": None, "dataset": new_id("dataset")})
    add = row_of(_plan(database, spec, inline, limits))
    summary = None if inline is None else inline.describe()
    staging = nullcontext() if inline is None else blobs.staged(database, inline.to_bytes())
    try:
        with staging as blob_id, database.write() as connection:
            if spec.dataset and summary and blob_id:
                datasets.add(connection, spec.dataset, "inline data", summary, blob_id)
            return add(connection)
    except IntegrityError:
        # Either a request with the same key got in first, or an input has just been deleted.
        if earlier := _find_earlier(database, table, identity):
            return earlier
        _plan(database, spec, inline, limits)  # names the input that is gone
        raise


def _plan(database: Database, spec: JobSpec, inline: Table | None, limits: Limits) -> Plan:
    with database.read() as connection:
        loaded = inputs.load(connection, spec, limits, inline)
    plan = plan_job(*loaded, limits)
    with database.read() as connection:
        promotion.check_contest(connection, plan.spec)
    return plan


def plan_columns(plan: Plan) -> Columns:
    training = plan.spec.training
    return {
        "spec": plan.spec,
        "column_uses": plan.columns,
        "warnings": plan.warnings,
        "progress": JobProgress(epochs=training.epochs * training.members),
    }


def input_columns(spec: JobSpec) -> Columns:
    return {
        "dataset_id": spec.dataset,
        "validation_id": inputs.validation_id(spec.training),
        "base_model_id": spec.from_model,
    }


def add_job(connection: Connection, spec: JobSpec, planned: Columns | None, **own: Any) -> str:
    """Queue a job and its folds. One that is not `planned` is planned by the worker that takes it.

    The columns in `own` are not passed on to the folds.
    """
    planned = planned or {
        "spec": spec.model_dump(mode="json", exclude_unset=True) | {"device": spec.device},
        "column_uses": [],
        "warnings": [],
        "progress": JobProgress(epochs=0),
    }
    queued = insert(jobs).values(
        status=Status.QUEUED,
        requested_device=spec.device,
        attempt=0,
        created_at=Now(),
        **planned,
        **input_columns(spec),
    )
    job_id = new_id("job")
    connection.execute(queued.values(id=job_id, **own))
    for fold in range(1, (spec.folds or 0) + 1):
        connection.execute(queued.values(id=new_id("job"), parent_id=job_id, fold=fold))
    return job_id


def _find_earlier(database: Database, table: sqlalchemy.Table, identity: Columns) -> str | None:
    if not identity:
        return None
    with database.read() as connection:
        earlier = connection.execute(
            select(table.c.id, table.c.request_digest).where(
                table.c.idempotency_key == identity["idempotency_key"]
            )
        ).first()
    if earlier is None:
        return None
    if earlier.request_digest != identity["request_digest"]:
        raise Problem(
            "idempotency_key_reused",
            f"This Idempotency-Key made {earlier.id} from a different request. Send a new key.",
            field="Idempotency-Key",
        )
    return str(earlier.id)


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()
