"""From a request to a queued job. Whatever can be known before training is refused here."""

from collections.abc import Callable
from contextlib import nullcontext
from hashlib import sha256
from typing import Any

import sqlalchemy
from pydantic import BaseModel
from sqlalchemy import Connection, Integer, Text, bindparam, insert, select
from sqlalchemy.exc import IntegrityError

from epochal.app.database import blobs
from epochal.app.database.connection import Database, Now
from epochal.app.database.schema import jobs
from epochal.app.datasets import store as datasets
from epochal.app.ids import new_id
from epochal.app.jobs import inline_data, inputs, plans, routing, store
from epochal.app.jobs.store import JobProgress
from epochal.app.models import promotion
from epochal.app.models.names import check_name
from epochal.app.references import referred_to_by
from epochal.app.status import Status
from epochal.limits import Limits
from epochal.pipeline import plan_job
from epochal.planning.plan import Plan
from epochal.problems import Problem
from epochal.spec.job import JobSpec
from epochal.tables import Table, read_rows

Columns = dict[str, Any]
Add = Callable[[Connection], str]  # inserts a row, and returns its id


def submit(database: Database, spec: JobSpec, limits: Limits, idempotency_key: str | None) -> str:
    """Commit a queued job and return its id, or the id of the job that this key already made."""
    identity = identify(spec, idempotency_key)

    def row_of(plan: Plan) -> Add:
        stored, planned = plan.to_bytes(), plan_columns(plan)
        with database.read() as connection:
            planned["prefers_gpu"] = routing.prefers_gpu(connection, plan, len(spec.data or ()))

        def add(connection: Connection) -> str:
            job_id = add_job(connection, plan.spec, planned, **identity)
            plans.add(connection, job_id, stored)
            return job_id

        return add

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
            if summary and blob_id:
                datasets.add(connection, spec.dataset_ids[0], inline_data.NAME, summary, blob_id)
            with referred_to_by("dataset"):
                for dataset_id in sorted(spec.dataset_ids):  # only the first has a foreign key
                    datasets.hold(connection, dataset_id)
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
    plan = plan_job(loaded, limits)
    promotion.check_contest(database, plan, loaded, limits)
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
        "dataset_id": spec.dataset_ids[0],
        "validation_id": inputs.validation_id(spec.training),
        "base_model_id": spec.from_model,
    }


def add_job(connection: Connection, spec: JobSpec, planned: Columns | None, **extra: Any) -> str:
    """Queue a job and its folds. One that is not `planned` is planned by the worker that takes it.

    The columns in `extra` are not passed on to the folds.
    """
    planned = planned or {
        "spec": spec.model_dump(mode="json", exclude_unset=True) | {"device": spec.device},
        "column_uses": [],
        "warnings": [],
        "progress": JobProgress(epochs=0),
    }
    job_id = new_id("job")
    shared = planned | input_columns(spec)
    shared |= {"status": Status.QUEUED, "requested_device": spec.device, "attempt": 0}
    shared["created_at"] = Now()
    connection.execute(insert(jobs).values(id=job_id, **shared, **extra))
    if spec.folds:
        _add_folds(connection, job_id, spec.folds, list(shared))
    return job_id


def _add_folds(connection: Connection, job_id: str, count: int, shared: list[str]) -> None:
    """The database copies the `shared` columns from the job, so that many folds cost little."""
    fold_id, number = bindparam("fold_id", type_=Text), bindparam("number", type_=Integer)
    copy = select(fold_id, number, jobs.c.id, *map(jobs.c.__getitem__, shared))
    connection.execute(
        insert(jobs).from_select(
            ["id", "fold", "parent_id", *shared], copy.where(jobs.c.id == job_id)
        ),
        [{"fold_id": new_id("job"), "number": number} for number in range(1, count + 1)],
    )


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
