from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from epochal.app.datasets import store as datasets
from epochal.app.http.context import Context, Services
from epochal.app.http.openapi import json_content, request_body
from epochal.app.http.requests import Body, json_body
from epochal.app.references import referred_to_by
from epochal.app.routes.models import Reference
from epochal.app.traffic import store as traffic
from epochal.evaluation.drift import Drift, compare, drift_of_rows, drift_of_table, profile_of
from epochal.spec.job import check_one_source

router = APIRouter(tags=["models"])


class ModelDrift(Drift):
    model_id: str


class DriftRequest(BaseModel, extra="forbid"):
    dataset: str | None = Field(None, description="An uploaded dataset's id.")
    data: list[Any] | None = Field(None, description="The rows, in place of `dataset`.")


@router.post(
    "/models/{ref}/drift",
    openapi_extra=request_body(json_content(DriftRequest, dataset={"dataset": "ID"})),
)
async def measure_drift(ref: Reference, request: Request, services: Context) -> ModelDrift:
    """Compare each column of these rows with the model's training rows. No target is needed."""
    async with json_body(request) as body:
        return await services.compute(request, _of_given_rows, services, ref, body)


@router.get("/models/{ref}/drift")
async def get_traffic_drift(
    ref: Reference,
    request: Request,
    services: Context,
    hours: Annotated[
        int, Query(ge=0, le=traffic.KEPT_HOURS, description="Clock hours before the current one")
    ] = traffic.RECENT_HOURS,
) -> ModelDrift:
    """Compare the rows that the model has lately answered with its training rows."""
    await run_in_threadpool(services.models.traffic.flush)  # the caller may have just sent rows
    return await services.compute(request, _of_traffic, services, ref, hours)


def _of_given_rows(services: Services, reference: str, body: Body) -> ModelDrift:
    request = body.parse(DriftRequest, services.settings)
    check_one_source(request.dataset, request.data)
    model_id, model = services.models.get(reference)
    if request.dataset is None:
        drift = drift_of_rows(model.file, request.data or [], services.settings)
    else:
        with services.database.read() as connection, referred_to_by("dataset"):
            table = datasets.load(connection, request.dataset)
        drift = drift_of_table(model.file, table)
    return ModelDrift(model_id=model_id, **dict(drift))


def _of_traffic(services: Services, reference: str, hours: int) -> ModelDrift:
    model_id, model = services.models.get(reference)
    profile = profile_of(model.file)
    with services.database.read() as connection:
        counts = traffic.read(connection, model_id, hours)
    return ModelDrift(model_id=model_id, **dict(compare(profile, counts)))
