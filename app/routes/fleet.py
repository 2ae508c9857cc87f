from typing import Annotated

from fastapi import APIRouter, Query

from epochal.app.database.pages import Page, PageRequest
from epochal.app.fleet import store
from epochal.app.fleet.store import WorkerView
from epochal.app.http.context import Context

router = APIRouter(tags=["operations"])


@router.get("/workers")
async def list_workers(
    page: Annotated[PageRequest, Query()], services: Context
) -> Page[WorkerView]:
    """Live workers, each with its device and job. A dead one drops out when its lease ends."""
    return await services.read(store.page, page)
