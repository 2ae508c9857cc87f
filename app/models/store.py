"""Models in the database. A reference is an id, a `name` or `name:version`."""

import re
from collections.abc import Collection
from datetime import datetime

from pydantic import Field
from sqlalchemy import ColumnElement, Connection, RowMapping, delete, false, insert, select, update

from epochal.app.database import blobs
from epochal.app.database.connection import Now
from epochal.app.database.pages import Page, PageRequest, read_page
from epochal.app.database.schema import model_names, models
from epochal.app.ids import is_id, new_id
from epochal.app.models import names
from epochal.app.models.compatibility import why_incompatible
from epochal.app.references import require_unused
from epochal.memory import reserve
from epochal.model.document import ModelSummary
from epochal.problems import Problem

_COPIES_TO_LOAD = 4  # the file, its strings, and their weights twice


class ModelView(ModelSummary):
    id: str
    name: str | None
    version: int | None
    serving: bool = Field(description="Whether the bare name refers to this version")
    job_id: str | None = Field(description="The job that made it; null if it was imported")
    created_at: datetime


_WITH_NAMES = models.outerjoin(model_names, models.c.name == model_names.c.name)
_VIEWS = select(models, model_names.c.serving_id).select_from(_WITH_NAMES)


def add(
    connection: Connection,
    summary: ModelSummary,
    blob_id: str,
    *,
    name: str | None = None,
    promote: bool = False,
    force: bool = False,
    job_id: str | None = None,
) -> ModelView:
    model_id = new_id("model")
    connection.execute(
        insert(models).values(
            id=model_id, job_id=job_id, summary=summary, blob_id=blob_id, created_at=Now()
        )
    )
    if name is None:
        return get(connection, model_id)
    model = give_name(connection, model_id, name)
    return _serve(connection, name, model, force) if promote else model


def give_name(connection: Connection, model_id: str, name: str) -> ModelView:
    """A name's first version serves at once. The name stays locked until the transaction ends."""
    version = names.next_version(connection, name)
    connection.execute(
        update(models).where(models.c.id == model_id).values(name=name, version=version)
    )
    if names.serving_id(connection, name, lock=True) is None:
        names.serve(connection, name, model_id)
    return get(connection, model_id)


def resolve(connection: Connection, reference: str) -> str:
    """The id of the model that the reference means now."""
    query = select(models.c.id).select_from(_WITH_NAMES).where(_matches(reference))
    model_id: str | None = connection.scalar(query)
    if model_id is None:
        raise _not_found(reference)
    return model_id


def references(connection: Connection, model_ids: Collection[str]) -> dict[str, str]:
    """Each reference that now means one of these models, with that model's id."""
    columns = models.c.id, models.c.name, models.c.version, model_names.c.serving_id
    query = select(*columns).select_from(_WITH_NAMES).where(models.c.id.in_(model_ids))
    ids = {}
    for model_id, name, version, serving_id in connection.execute(query):
        ids[model_id] = model_id
        if name is not None:
            ids[f"{name}:{version}"] = model_id
        if serving_id == model_id:
            ids[name] = model_id
    return ids


def get(connection: Connection, reference: str) -> ModelView:
    return _view(_row(connection, reference))


def page(connection: Connection, request: PageRequest, name: str | None) -> Page[ModelView]:
    query = _VIEWS if name is None else _VIEWS.where(models.c.name == name)
    return read_page(connection, query, request, _view)


def versions(connection: Connection, name: str) -> list[int]:
    query = select(models.c.version).where(models.c.name == name).order_by(models.c.version)
    return list(connection.scalars(query))


def loading(model_id: str) -> str:
    """What `read_json` reserves memory for."""
    return f"Loading {model_id}"


def read_json(connection: Connection, reference: str) -> bytes:
    row = _row(connection, reference)
    reserve(_COPIES_TO_LOAD * blobs.size(connection, row["blob_id"]), loading(row["id"]))
    data = blobs.read(connection, row["blob_id"])
    if not data:
        raise _not_found(reference)
    return data


def set_serving(connection: Connection, name: str, version: int, force: bool) -> ModelView:
    names.serving_id(connection, name, lock=True)
    return _serve(connection, name, get(connection, f"{name}:{version}"), force)


def _serve(connection: Connection, name: str, model: ModelView, force: bool) -> ModelView:
    if not force and (reason := why_incompatible(model, get(connection, name))):
        raise Problem("incompatible_version", reason, field="force")
    names.serve(connection, name, model.id)
    return get(connection, model.id)


def remove(connection: Connection, reference: str) -> None:
    row = _row(connection, reference)
    model_id, name = row["id"], row["name"]
    if name is not None and names.serving_id(connection, name, lock=True) == model_id:
        siblings = select(models.c.id).where(models.c.name == name, models.c.id != model_id)
        if connection.scalar(siblings.limit(1)):
            raise Problem(
                "model_serving",
                f"Version {row['version']} serves {name!r}. First choose another with "
                "PUT /models/{name}/serving, or delete the other versions.",
            )
    # The lock holds back a job that is being submitted until the check below is made.
    connection.execute(select(models.c.id).where(models.c.id == model_id).with_for_update())
    require_unused(connection, model_id)
    connection.execute(delete(models).where(models.c.id == model_id))
    blobs.discard(connection, row["blob_id"])


def _matches(reference: str) -> ColumnElement[bool]:
    if is_id(reference):
        return models.c.id == reference
    if names.is_name(reference):
        return (models.c.name == reference) & (models.c.id == model_names.c.serving_id)
    name, _, version = reference.partition(":")
    if names.is_name(name) and re.fullmatch(r"[0-9]{1,9}", version):
        return (models.c.name == name) & (models.c.version == int(version))
    return false()


def _row(connection: Connection, reference: str) -> RowMapping:
    row = connection.execute(_VIEWS.where(_matches(reference))).mappings().first()
    if row is None:
        raise _not_found(reference)
    return row


def _view(row: RowMapping) -> ModelView:
    columns = {key: row[key] for key in ("id", "name", "version", "job_id", "created_at")}
    return ModelView(serving=row["serving_id"] == row["id"], **columns, **row["summary"])


def _not_found(reference: str) -> Problem:
    detail = f"No model is called {reference!r}. GET /models lists them."
    return Problem("model_not_found", detail)
