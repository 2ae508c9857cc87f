"""Datasets in the database."""

import threading
from datetime import datetime

from cachetools import TTLCache, cached
from sqlalchemy import Connection, RowMapping, delete, insert, select

from epochal.app.database import blobs
from epochal.app.database.connection import Now
from epochal.app.database.pages import Page, PageRequest, read_page
from epochal.app.database.schema import datasets
from epochal.app.ids import is_id
from epochal.app.references import require_unused
from epochal.limits import MEBIBYTE
from epochal.memory import reserve
from epochal.problems import Problem
from epochal.tables import Table, TableSummary

_KEPT_BYTES, _KEPT_SECONDS = 64 * MEBIBYTE, 10
_recent: TTLCache[str, bytes] = TTLCache(_KEPT_BYTES, _KEPT_SECONDS, getsizeof=len)
_recent_lock = threading.Lock()
_COPIES, _CELL_BYTES = 2, 16


class DatasetView(TableSummary):
    id: str
    name: str
    created_at: datetime


def add(
    connection: Connection, dataset_id: str, name: str, summary: TableSummary, blob_id: str
) -> None:
    connection.execute(
        insert(datasets).values(
            id=dataset_id, name=name, summary=summary, blob_id=blob_id, created_at=Now()
        )
    )


def get(connection: Connection, dataset_id: str) -> DatasetView:
    return _view(_row(connection, dataset_id))


def page(connection: Connection, request: PageRequest) -> Page[DatasetView]:
    return read_page(connection, select(datasets), request, _view)


def stored_bytes(connection: Connection, dataset_id: str) -> int:
    return blobs.size(connection, _row(connection, dataset_id)["blob_id"])


def load(connection: Connection, dataset_id: str) -> Table:
    row = _row(connection, dataset_id)
    # Every use reads each column again, as its model wants it.
    size, summary = blobs.size(connection, row["blob_id"]), row["summary"]
    reserve(
        _COPIES * size + _CELL_BYTES * summary["rows"] * len(summary["columns"]),
        "The dataset " + dataset_id,
    )
    return Table.from_bytes(_read(connection, dataset_id, row["blob_id"]))


def forget_unused() -> None:
    with _recent_lock:
        _recent.expire()


@cached(_recent, lambda _connection, _id, blob_id: blob_id, _recent_lock)
def _read(connection: Connection, dataset_id: str, blob_id: str) -> bytes:
    """A blob never changes, and jobs on one dataset tend to come in a row."""
    if not (data := blobs.read(connection, blob_id)):
        raise _not_found(dataset_id)
    return data


def hold(connection: Connection, dataset_id: str) -> None:
    """Keep it from being deleted until the transaction ends. Others may hold it too."""
    held = select(datasets.c.id).where(datasets.c.id == dataset_id)
    if connection.scalar(held.with_for_update(read=True)) is None:
        raise _not_found(dataset_id)


def remove(connection: Connection, dataset_id: str) -> None:
    # The lock holds back a job that is being submitted until the check below is made.
    row = _row(connection, dataset_id, lock=True)
    require_unused(connection, dataset_id)
    connection.execute(delete(datasets).where(datasets.c.id == dataset_id))
    blobs.discard(connection, row["blob_id"])


def _row(connection: Connection, dataset_id: str, *, lock: bool = False) -> RowMapping:
    query = select(datasets).where(datasets.c.id == dataset_id)
    if lock:
        query = query.with_for_update()
    row = connection.execute(query).mappings().first() if is_id(dataset_id) else None
    if row is None:
        raise _not_found(dataset_id)
    return row


def _view(row: RowMapping) -> DatasetView:
    return DatasetView(
        id=row["id"], name=row["name"], created_at=row["created_at"], **row["summary"]
    )


def _not_found(dataset_id: str) -> Problem:
    detail = f"No dataset has the id {dataset_id!r}. GET /datasets lists them."
    return Problem("dataset_not_found", detail)
