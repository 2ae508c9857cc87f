"""Large values as rows of a few megabytes: both databases cap a single value near 1 GB."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from io import BytesIO

from sqlalchemy import Connection, and_, delete, exists, func, insert, select

from epochal.app.database.connection import OUTAGES, Database, Now
from epochal.app.database.disk import deleting
from epochal.app.database.schema import blob_chunks, blobs, metadata
from epochal.app.ids import new_id
from epochal.limits import MEBIBYTE

CHUNK_BYTES = 4 * MEBIBYTE
ABANDONED_AFTER_SECONDS = 3600

_left_behind: set[str] = set()
_UNOWNED = [
    ~exists().where(key.parent == blobs.c.id)
    for table in metadata.sorted_tables
    for key in table.foreign_keys
    if key.references(blobs) and table is not blob_chunks
]


@contextmanager
def staged(
    database: Database,
    data: bytes,
    job_id: str | None = None,
    fenced: Callable[[], AbstractContextManager[Connection]] | None = None,
) -> Iterator[str]:
    """Store `data` and yield its id. The blob stays only if the block commits a row that owns it.

    Each chunk has its own transaction, so a large upload never keeps workers from SQLite's lock.
    A worker names its job and gives its `fenced` transactions, so that nothing outlasts the job.
    """
    write = fenced or partial(database.write, durable=False)
    blob_id = new_id("blob")
    with write() as connection:
        connection.execute(insert(blobs).values(id=blob_id, created_at=Now(), job_id=job_id))
    try:
        for position, start in enumerate(range(0, len(data), CHUNK_BYTES)):
            chunk = data[start : start + CHUNK_BYTES]
            with write() as connection:
                connection.execute(
                    insert(blob_chunks).values(blob_id=blob_id, position=position, data=chunk)
                )
        yield blob_id
    finally:
        try:
            with database.write(durable=False) as connection:
                discard(connection, blob_id)
        except OUTAGES:  # which must not turn what the block has committed into an error
            _left_behind.add(blob_id)


def read(connection: Connection, blob_id: str) -> bytes:
    """The whole blob, or no bytes if it has just been deleted."""
    chunks = connection.scalars(
        select(blob_chunks.c.data)
        .where(blob_chunks.c.blob_id == blob_id)
        .order_by(blob_chunks.c.position)
        .execution_options(yield_per=2)
    )
    whole = BytesIO()
    whole.writelines(chunks)  # a join would hold every chunk and the result at once
    return whole.getvalue()


def size(connection: Connection, blob_id: str) -> int:
    total = select(func.sum(func.length(blob_chunks.c.data)))
    return int(connection.scalar(total.where(blob_chunks.c.blob_id == blob_id)) or 0)


def discard(connection: Connection, blob_id: str) -> None:
    """Delete the blob, unless a row owns it."""
    connection.execute(delete(blobs).where(blobs.c.id == blob_id, *_UNOWNED))


def discard_of_job(connection: Connection, job_id: str) -> None:
    connection.execute(delete(blobs).where(blobs.c.job_id == job_id, *_UNOWNED))


def discard_abandoned(database: Database) -> None:
    """Delete what this process failed to clear, and what others were staging when they died."""
    own = set(_left_behind)
    is_old = blobs.c.created_at < Now() - ABANDONED_AFTER_SECONDS
    is_abandoned = and_(is_old | blobs.c.id.in_(own), *_UNOWNED)
    with database.read() as connection:
        are_any = connection.scalar(select(exists().where(is_abandoned)))
    if are_any:
        with deleting(database, durable=False) as connection:
            connection.execute(delete(blobs).where(is_abandoned))
    _left_behind.difference_update(own)
