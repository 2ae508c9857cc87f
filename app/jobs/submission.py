"""From a request to a queued job. Whatever can be known before training is refused here."""

from contextlib import nullcontext
from hashlib import sha256

from sqlalchemy import Connection, insert, select
from sqlalchemy.exc import IntegrityError

from app.database import blobs
from app.database.connection import Database, Now
from app.database.schema import jobs
from app.datasets import store as datasets
from app.ids import new_id
from app.jobs import inputs
from app.jobs.planning import Plan, plan_job
from app.jobs.spec import JobSpec
from app.jobs.store import JobProgress
from app.jobs.transitions import Status
from app.limits import Limits
from app.models.names import check_name
from app.problems import Problem
from app.tables import Table, read_rows


def submit(database: Database, spec: JobSpec, limits: Limits, idempotency_key: str | None) -> str:
    """Commit a queued job and return its id, or the id of the job that this key already made."""
    if not idempotency_key:
        return _create(database, spec, limits, {})
    identity = {
        "idempotency_key": _digest(idempotency_key),
        "request_digest": _digest(spec.model_dump_json(exclude_unset=True)),
    }
    return _find_earlier(database, identity) or _create(database, spec, limits, identity)


def _create(database: Database, spec: JobSpec, limits: Limits, identity: dict[str, str]) -> str:
    check_name(spec.name)
    inline = None if spec.data is None else read_rows(spec.data, limits)
    if inline is not None:
        spec = spec.model_copy(update={"data": None, "dataset": new_id("dataset")})
    plan = _plan(database, spec, inline, limits)
    summary = None if inline is None else inline.describe()
    staging = nullcontext() if inline is None else blobs.staged(database, inline.to_bytes())
    try:
        with staging as blob_id, database.write() as connection:
            if spec.dataset and summary and blob_id:
                datasets.add(connection, spec.dataset, "inline data", summary, blob_id)
            return _insert(connection, plan, identity)
    except IntegrityError:
        # Either a request with the same key got in first, or an input has just been deleted.
        if identity and (job_id := _find_earlier(database, identity)):
            return job_id
        _plan(database, spec, inline, limits)  # names the input that is gone
        raise


def _plan(database: Database, spec: JobSpec, inline: Table | None, limits: Limits) -> Plan:
    with database.read() as connection:
        loaded = inputs.load(connection, spec, limits, inline)
    return plan_job(*loaded, limits)


def _insert(connection: Connection, plan: Plan, identity: dict[str, str]) -> str:
    job_id = new_id("job")
    spec = plan.spec
    connection.execute(
        insert(jobs).values(
            id=job_id,
            status=Status.QUEUED,
            spec=spec,
            column_uses=plan.columns,
            warnings=plan.warnings,
            dataset_id=spec.dataset,
            validation_id=inputs.validation_id(spec.training),
            base_model_id=spec.from_model,
            requested_device=spec.device,
            attempt=0,
            progress=JobProgress(epochs=spec.training.epochs * spec.training.members),
            created_at=Now(),
            **identity,
        )
    )
    return job_id


def _find_earlier(database: Database, identity: dict[str, str]) -> str | None:
    with database.read() as connection:
        earlier = connection.execute(
            select(jobs.c.id, jobs.c.request_digest).where(
                jobs.c.idempotency_key == identity["idempotency_key"]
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
