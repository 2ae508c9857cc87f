"""Rows that came inside a request are stored as a dataset, which goes with its last job."""

from contextlib import suppress

from sqlalchemy import Connection, Table, select

from epochal.app.datasets import store as datasets
from epochal.app.datasets.store import DatasetView
from epochal.app.references import is_named_by_any
from epochal.problems import Problem

NAME = "inline data"


def dataset_of(connection: Connection, table: Table, id: str) -> str | None:
    """`table` is that of jobs or of sweeps."""
    found: str | None = connection.scalar(select(table.c.dataset_id).where(table.c.id == id))
    return found


def remove_if_orphaned(connection: Connection, dataset_id: str | None) -> None:
    if dataset_id is None or is_named_by_any(connection, dataset_id):
        return
    with suppress(Problem):  # it has just been deleted, or come into use
        if _came_inline(datasets.get(connection, dataset_id)):
            datasets.remove(connection, dataset_id)


def _came_inline(dataset: DatasetView) -> bool:
    """An upload may have the same name, but a file of JSON has an encoding."""
    reading = dataset.reading
    return (dataset.name, reading.format, reading.encoding) == (NAME, "json", None)
