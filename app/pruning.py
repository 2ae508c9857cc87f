"""Deleting what is old, and neither serves nor is in use."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from pydantic import BaseModel
from sqlalchemy import ColumnElement, Connection, Table, Text, cast, select

from epochal.app.database.connection import Database, Now
from epochal.app.database.disk import deleting
from epochal.app.database.schema import datasets, jobs, model_names, model_use, models, sweeps
from epochal.app.datasets import store as dataset_store
from epochal.app.ids import ids_in
from epochal.app.jobs import store as job_store
from epochal.app.models import names
from epochal.app.models import store as model_store
from epochal.app.sweeps import store as sweep_store
from epochal.problems import Problem


class Pruned(BaseModel):
    """The ids of what was deleted, or with `dry_run` would be."""

    dry_run: bool
    models: list[str]
    sweeps: list[str]
    jobs: list[str]
    datasets: list[str]


def prune(database: Database, older_than_seconds: float, *, dry_run: bool) -> Pruned:
    with database.read() as connection:
        cutoff = connection.execute(select(Now())).scalar_one() - older_than_seconds
    unneeded, found = _Unneeded(cutoff), {}
    # Each kind is looked for after the one that can need it is gone. So a version that comes to
    # serve meanwhile keeps its job and its data.
    steps: list[
        tuple[str, Callable[[Connection], list[str]], Callable[[Connection, str], None]]
    ] = [
        ("models", unneeded.models, _remove_unless_serving),
        ("sweeps", unneeded.sweeps, sweep_store.remove),
        ("jobs", unneeded.jobs, job_store.remove),
        ("datasets", unneeded.datasets, dataset_store.remove),
    ]
    for kind, find, remove in steps:
        with database.read() as connection:
            ids = find(connection)
        found[kind] = ids if dry_run else list(_removed(database, ids, remove))
    return Pruned(dry_run=dry_run, **found)


def _removed(
    database: Database, ids: list[str], remove: Callable[[Connection, str], None]
) -> Iterator[str]:
    for id in ids:
        try:
            with deleting(database, durable=False) as connection:  # one each, to let others write
                remove(connection, id)
        except Problem:  # it has just been deleted, or come into use
            continue
        yield id


def _remove_unless_serving(connection: Connection, model_id: str) -> None:
    name = model_store.get(connection, model_id).name
    if name is not None and names.serving_id(connection, name, lock=True) == model_id:
        raise Problem("model_serving", f"{model_id} serves {name!r}.")
    model_store.remove(connection, model_id)


@dataclass(frozen=True)
class _Unneeded:
    """Old things that nothing keeps. A model keeps its job, and a job or a sweep its datasets."""

    cutoff: float

    def models(self, connection: Connection) -> list[str]:
        return sorted(set(connection.scalars(select(models.c.id))) - self._kept_models(connection))

    def sweeps(self, connection: Connection) -> list[str]:
        return sorted(set(connection.scalars(select(sweeps.c.id))) - self._kept_runs(connection))

    def jobs(self, connection: Connection) -> list[str]:
        """Folds and trials are not listed: they go with their job or sweep."""
        own = select(jobs.c.id).where(jobs.c.parent_id.is_(None), jobs.c.sweep_id.is_(None))
        return sorted(set(connection.scalars(own)) - self._kept_runs(connection))

    def datasets(self, connection: Connection) -> list[str]:
        old = set(connection.scalars(select(datasets.c.id).where(self._is_old(datasets))))
        kept = self._kept_runs(connection)
        for table in (jobs, sweeps):
            for run_id, named in _named_by(connection, table):
                if run_id in kept:
                    old -= named
        return sorted(old)

    def _kept_models(self, connection: Connection) -> set[str]:
        recent_sweeps = select(sweeps.c.id).where(self._is_recent(sweeps))
        queries = [
            select(model_names.c.serving_id),
            select(models.c.id).where(~self._is_old(models)),
            select(model_use.c.model_id).where(model_use.c.used_at >= self.cutoff),
            select(jobs.c.model_id).where(jobs.c.sweep_id.in_(recent_sweeps)),
            *(select(t.c.base_model_id).where(self._is_recent(t)) for t in (jobs, sweeps)),
        ]
        return {id for query in queries for id in connection.scalars(query) if id}

    def _kept_runs(self, connection: Connection) -> set[str]:
        """The jobs and sweeps that stay."""
        kept = set(connection.scalars(select(sweeps.c.id).where(self._is_recent(sweeps))))
        kept_models = self._kept_models(connection)
        every_job = select(jobs.c.id, jobs.c.sweep_id, jobs.c.model_id, self._is_recent(jobs))
        for job_id, sweep_id, model_id, is_recent in connection.execute(every_job):
            if is_recent or model_id in kept_models:
                kept |= {job_id, sweep_id or job_id}
        return kept

    def _is_old(self, table: Table) -> ColumnElement[bool]:
        return table.c.created_at < self.cutoff

    def _is_recent(self, table: Table) -> ColumnElement[bool]:
        return table.c.finished_at.is_(None) | (table.c.finished_at >= self.cutoff)


def _named_by(connection: Connection, table: Table) -> Iterator[tuple[str, set[str]]]:
    """Each job or sweep, with the ids in its request."""
    query = select(table.c.id, cast(table.c.spec, Text)).execution_options(yield_per=100)
    for run_id, request in connection.execute(query):
        yield run_id, ids_in(request)
