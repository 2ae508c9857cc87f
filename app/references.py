"""What jobs and sweeps refer to: datasets, models and other jobs."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import ColumnElement, Connection, or_, select

from epochal.app.database.schema import jobs, sweeps
from epochal.app.status import UNFINISHED
from epochal.problems import Problem


def require_unused(connection: Connection, input_id: str, uses_it: ColumnElement[bool]) -> None:
    """Refuse to go on if an unfinished job or sweep needs that dataset or model."""
    users = select(jobs.c.id).where(uses_it, jobs.c.status.in_(UNFINISHED)).order_by(jobs.c.id)
    if job_id := connection.scalar(users.limit(1)):
        detail = f"{input_id} is in use by {job_id}. Wait for that job to end, or cancel it."
        raise Problem("in_use", detail)
    inputs = (sweeps.c.dataset_id, sweeps.c.validation_id, sweeps.c.base_model_id)
    require_no_sweep(connection, input_id, or_(*(column == input_id for column in inputs)))


def require_no_sweep(connection: Connection, needed_id: str, needs: ColumnElement[bool]) -> None:
    users = select(sweeps.c.id).where(needs, sweeps.c.status.in_(UNFINISHED))
    if sweep_id := connection.scalar(users.limit(1)):
        detail = f"{needed_id} is in use by {sweep_id}. Wait for that sweep to end, or cancel it."
        raise Problem("in_use", detail)


@contextmanager
def referred_to_by(field: str) -> Iterator[None]:
    """Blame the field that holds a reference for whatever is wrong with it."""
    try:
        yield
    except Problem as problem:
        problem.field = field
        raise
