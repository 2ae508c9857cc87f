"""Jobs' plans in the database. A plan is written once, and never changes."""

from sqlalchemy import Connection, delete, insert, select

from epochal.app.database.schema import plans
from epochal.planning.plan import Plan


def add(connection: Connection, job_id: str, plan: bytes) -> None:
    connection.execute(insert(plans).values(job_id=job_id, data=plan))


def read(connection: Connection, job_id: str) -> Plan | None:
    data = connection.scalar(select(plans.c.data).where(plans.c.job_id == job_id))
    return None if data is None else Plan.from_bytes(data)


def remove(connection: Connection, job_id: str) -> None:
    connection.execute(delete(plans).where(plans.c.job_id == job_id))
