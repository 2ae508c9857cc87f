"""An unfinished job's checkpoints: the latest for each of its runs, one run to a network."""

from sqlalchemy import ColumnElement, Connection, delete, insert, select

from epochal.app.database import blobs
from epochal.app.database.schema import checkpoints


def put(connection: Connection, job_id: str, run: int, blob_id: str) -> None:
    replaced = connection.scalar(
        delete(checkpoints).where(*_of(job_id, run)).returning(checkpoints.c.blob_id)
    )
    connection.execute(insert(checkpoints).values(job_id=job_id, run=run, blob_id=blob_id))
    if replaced:
        blobs.discard(connection, replaced)


def read(connection: Connection, job_id: str, run: int) -> bytes | None:
    blob_id = connection.scalar(select(checkpoints.c.blob_id).where(*_of(job_id, run)))
    return None if blob_id is None else blobs.read(connection, blob_id)


def clear(connection: Connection, job_id: str) -> None:
    """Delete them all, and whatever the job's workers left half written."""
    connection.execute(delete(checkpoints).where(checkpoints.c.job_id == job_id))
    blobs.discard_of_job(connection, job_id)


def _of(job_id: str, run: int) -> list[ColumnElement[bool]]:
    return [checkpoints.c.job_id == job_id, checkpoints.c.run == run]
