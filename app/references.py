"""What jobs and sweeps refer to: datasets, models and other jobs."""

from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import ColumnElement, Connection, Table, Text, cast, select

from epochal.app.database.schema import jobs, sweeps
from epochal.app.status import UNFINISHED
from epochal.problems import Problem


def require_unused(connection: Connection, input_id: str) -> None:
    """Refuse to go on if the request of an unfinished job or sweep names that dataset or model."""
    users = select(jobs.c.id).where(jobs.c.status.in_(UNFINISHED), _names(jobs, input_id))
    if job_id := connection.scalar(users.order_by(jobs.c.id).limit(1)):
        detail = f"{input_id} is in use by {job_id}. Wait for that job to end, or cancel it."
        raise Problem("in_use", detail)
    require_no_sweep(connection, input_id, _names(sweeps, input_id))


def is_named_by_any(connection: Connection, input_id: str) -> bool:
    """Whether the request of any stored job or sweep names that dataset or model."""
    users = (select(table.c.id).where(_names(table, input_id)).limit(1) for table in (jobs, sweeps))
    return any(map(connection.scalar, users))


def _names(table: Table, input_id: str) -> ColumnElement[bool]:
    # As text, since Postgres cannot look inside JSON in which a user's text holds a NUL.
    return cast(table.c.spec, Text).contains(input_id, autoescape=True)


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
