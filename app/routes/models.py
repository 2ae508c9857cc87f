from typing import Annotated

from fastapi import APIRouter, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from epochal.app.database import blobs
from epochal.app.database.disk import check_room, deleting
from epochal.app.database.pages import Page, PageRequest
from epochal.app.http.context import Context, Services
from epochal.app.http.openapi import FILE_CONTENT, json_content, request_body
from epochal.app.http.requests import Body, uploaded_file
from epochal.app.models import store
from epochal.app.models.names import check_name
from epochal.app.models.store import ModelView
from epochal.formats.reading import read_model
from gpu_engine import prediction_memory

router = APIRouter(tags=["models"])

Reference = Annotated[
    str, Path(description="An id, a name (its serving version) or `name:version`")
]
_FORCE = "Serve it even if its columns differ from the serving version's"


class ModelFilter(PageRequest):
    name: str | None = Field(None, description="Only the versions of this name")


class ServingChoice(BaseModel, extra="forbid"):
    version: int = Field(ge=1, strict=True)
    force: bool = Field(False, description=_FORCE)


@router.post("/models", status_code=201, openapi_extra=request_body(FILE_CONTENT))
async def import_model(
    request: Request,
    response: Response,
    services: Context,
    name: Annotated[str | None, Query(description="Store it as this name's next version")] = None,
    promote: Annotated[bool, Query(description="Serve it even if another version does")] = False,
    force: Annotated[bool, Query(description=_FORCE)] = False,
    as_written: Annotated[
        bool, Query(description="Keep `leaky-relu` in a model from brain.js's GPU class")
    ] = False,
) -> ModelView:
    """Store a model that was exported as JSON, by Epochal or by brain.js."""
    check_name(name)
    async with uploaded_file(request) as file:
        model = await services.compute(
            request, _import, services, file, name, promote, force, as_written
        )
    response.headers["Location"] = f"/models/{model.id}"
    return model


@router.get("/models")
async def list_models(page: Annotated[ModelFilter, Query()], services: Context) -> Page[ModelView]:
    """Models, newest first."""
    return await services.read(store.page, page, page.name)


@router.get("/models/{ref}")
async def get_model(ref: Reference, services: Context) -> ModelView:
    """The model's inputs, layers and metrics."""
    return await services.read(store.get, ref)


@router.put(
    "/models/{name}/serving",
    openapi_extra=request_body(json_content(ServingChoice, rollback={"version": 1})),
)
async def set_serving_version(name: str, request: Request, services: Context) -> ModelView:
    """Promote or roll back: choose the version that the bare name refers to."""
    choice = await services.parse_small(request, ServingChoice)
    return await run_in_threadpool(_set_serving, services, name, choice)


@router.delete("/models/{ref}", status_code=204)
def delete_model(ref: Reference, services: Context) -> None:
    """Delete one version. The serving version goes last (409), and so does one that a job needs."""
    with deleting(services.database) as connection:
        store.remove(connection, ref)


def _import(
    services: Services, file: Body, name: str | None, promote: bool, force: bool, as_written: bool
) -> ModelView:
    model = read_model(file.read(), services.settings, as_written)
    summary = model.describe()
    services.settings.check_layers(len(summary.layers))
    services.settings.check_unpacked(prediction_memory(model.members), "A prediction by this model")
    database = services.database
    check_room(database, len(stored := model.to_json()))
    with blobs.staged(database, stored) as blob_id, database.write() as connection:
        return store.add(connection, summary, blob_id, name=name, promote=promote, force=force)


def _set_serving(services: Services, name: str, choice: ServingChoice) -> ModelView:
    with services.database.write() as connection:
        return store.set_serving(connection, name, choice.version, choice.force)
