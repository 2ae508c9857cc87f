import re
from typing import Annotated, Any

from fastapi import APIRouter, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, BeforeValidator, Field

from epochal.app.http.context import Context
from epochal.app.http.openapi import json_content, request_body
from epochal.app.pruning import Pruned, prune

router = APIRouter(tags=["operations"])

_SECONDS_IN = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def _seconds(age: Any) -> float:
    """A bare number is refused: days taken for seconds would delete nearly everything."""
    if not (found := re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]+)?) ?([smhdw])", str(age))):
        raise ValueError("Write a number and a unit, as in 30d: s, m (minutes), h, d or w")
    return float(found[1]) * _SECONDS_IN[found[2]]


class PruneRequest(BaseModel, extra="forbid"):
    older_than: Annotated[float, BeforeValidator(_seconds, json_schema_input_type=str)] = Field(
        description="An age, such as `30d`. The units are `s`, `m` (minutes), `h`, `d` and `w`."
    )
    dry_run: bool = Field(False, description="Only list what would be deleted.")


@router.post(
    "/prune",
    openapi_extra=request_body(
        json_content(PruneRequest, dry_run={"older_than": "90d", "dry_run": True})
    ),
)
async def prune_old(request: Request, services: Context) -> Pruned:
    """Delete old models, sweeps, jobs and datasets, but never what serves or is in use."""
    asked = await services.parse_small(request, PruneRequest)
    return await run_in_threadpool(
        prune, services.database, asked.older_than, dry_run=asked.dry_run
    )
