from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, Field

from epochal.app.database import blobs
from epochal.app.database.disk import check_room, deleting
from epochal.app.database.pages import Page, PageRequest
from epochal.app.datasets import store
from epochal.app.datasets.store import DatasetView
from epochal.app.http.context import Context, Services
from epochal.app.http.openapi import FILE_CONTENT, request_body
from epochal.app.http.requests import FileParameters, Upload, uploaded_file
from epochal.app.ids import new_id
from epochal.app.readers.pool import check_can_be_read, read_to_store
from epochal.memory import reserve
from epochal.problems import Problem
from epochal.tables.listing import list_rows

router = APIRouter(tags=["datasets"])

MOST_VALUES_A_PAGE = 1_000_000
_LISTED_VALUE_BYTES = 200


class UploadParameters(FileParameters):
    name: str | None = Field(None, max_length=255, description="Default: the file's name")


class RowsRequest(BaseModel):
    limit: int = Field(100, ge=1, le=1000, description="The most rows to return")
    after: int = Field(0, ge=0, lt=2**31, description="`next` of the page before")


class DatasetRow(BaseModel):
    row: int = Field(description="Its place in the file, from 1, as a spreadsheet numbers it")
    values: dict[str, Any]


class RowPage(BaseModel):
    items: list[DatasetRow]
    next: int | None = Field(description="Send it as `after` for the next page; null on the last")


@router.post("/datasets", status_code=201, openapi_extra=request_body(FILE_CONTENT))
async def upload_dataset(
    parameters: Annotated[UploadParameters, Query()],
    request: Request,
    response: Response,
    services: Context,
) -> DatasetView:
    """Store a table. The answer says how the file was read, and what each column holds."""
    check_can_be_read(int(request.headers.get("content-length", 0)), services.memory.others)
    async with uploaded_file(request, parameters.filename) as upload:
        dataset = await services.compute(request, _store_upload, services, upload, parameters)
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


@router.get("/datasets/{id}/rows")
async def list_dataset_rows(
    id: str, page: Annotated[RowsRequest, Query()], request: Request, services: Context
) -> RowPage:
    """The dataset's rows as they were read, each with its place in the file."""
    return await services.compute(request, _read_rows, services, id, page)


@router.delete("/datasets/{id}", status_code=204)
def delete_dataset(id: str, services: Context) -> None:
    """Delete a dataset, unless a queued or running job needs it (409). Its models stay."""
    with deleting(services.database) as connection:
        store.remove(connection, id)


def _read_rows(services: Services, dataset_id: str, page: RowsRequest) -> RowPage:
    with services.database.read() as connection:
        table = store.load(connection, dataset_id)
    sizes = [
        column.values.size if column.values is not None else table.rows
        for column in table.columns.values()
    ]
    limit = max(1, min(page.limit, MOST_VALUES_A_PAGE * table.rows // sum(sizes)))
    reserve(_LISTED_VALUE_BYTES * limit * sum(sizes) // table.rows, "The page")
    rows, has_more = list_rows(table, page.after, limit)
    return RowPage.model_validate({"items": rows, "next": rows[-1]["row"] if has_more else None})


def _store_upload(services: Services, upload: Upload, parameters: UploadParameters) -> DatasetView:
    with upload.explained():
        summary, stored = read_to_store(
            upload.file, upload.filename, parameters.read_options(), services.settings
        )
        if upload.lost_line_breaks and summary.reading.format == "csv":
            raise Problem("invalid_request", "The whole file is one line.")
    dataset_id = new_id("dataset")
    name = parameters.name or upload.filename or "unnamed"
    database = services.database
    upload.file.close()  # its room on the disk may be needed
    check_room(database, len(stored))
    with blobs.staged(database, stored) as blob_id, database.write() as connection:
        store.add(connection, dataset_id, name, summary, blob_id)
        return store.get(connection, dataset_id)
