from typing import Annotated

from fastapi import APIRouter, Query

from app.database.pages import Page, PageRequest
from app.fleet import store
from app.fleet.store import WorkerView
from app.http.context import Context

router = APIRouter(tags=["operations"])


@router.get("/workers")
async def list_workers(
    page: Annotated[PageRequest, Query()], services: Context
) -> Page[WorkerView]:
    """Live workers, each with its device and job. A dead one drops out when its lease ends."""
    return await services.read(store.page, page)
