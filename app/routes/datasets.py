from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from epochal.app.database import blobs
from epochal.app.database.pages import Page, PageRequest
from epochal.app.datasets import store
from epochal.app.datasets.store import DatasetView
from epochal.app.http.context import Context, Services
from epochal.app.http.openapi import FILE_CONTENT, request_body
from epochal.app.http.requests import FileParameters, Upload, read_upload
from epochal.app.ids import new_id
from epochal.app.readers.pool import read_to_store
from epochal.problems import Problem

router = APIRouter(tags=["datasets"])


class UploadParameters(FileParameters):
    name: str | None = Field(None, max_length=255, description="Default: the file's name")


@router.post("/datasets", status_code=201, openapi_extra=request_body(FILE_CONTENT))
async def upload_dataset(
    parameters: Annotated[UploadParameters, Query()],
    request: Request,
    response: Response,
    services: Context,
) -> DatasetView:
    """Store a table. The answer says how the file was read, and what each column holds."""
    upload = await read_upload(request, parameters.filename)
    dataset = await services.compute(_store_upload, services, upload, parameters)
    response.headers["Location"] = f"/datasets/{dataset.id}"
    return dataset


@router.get("/datasets")
async def list_datasets(
    page: Annotated[PageRequest, Query()], services: Context
) -> Page[DatasetView]:
    """Datasets, newest first."""
    return await services.read(store.page, page)


@router.get("/datasets/{id}")
async def get_dataset(id: str, services: Context) -> DatasetView:
    """The dataset's size and columns."""
    return await services.read(store.get, id)


@router.delete("/datasets/{id}", status_code=204)
def delete_dataset(id: str, services: Context) -> None:
    """Delete a dataset, unless a queued or running job needs it (409). Its models stay."""
    with services.database.write() as connection:
        store.remove(connection, id)


def _store_upload(services: Services, upload: Upload, parameters: UploadParameters) -> DatasetView:
    with upload.explained():
        summary, stored = read_to_store(
            upload.data, upload.filename, parameters.read_options(), services.settings
        )
        if upload.lost_line_breaks and summary.reading.format == "csv":
            raise Problem("invalid_request", "The whole file is one line.")
    dataset_id = new_id("dataset")
    name = parameters.name or upload.filename or "unnamed"
    database = services.database
    with blobs.staged(database, stored) as blob_id, database.write() as connection:
        store.add(connection, dataset_id, name, summary, blob_id)
        return store.get(connection, dataset_id)
