from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from epochal.app.datasets import store as datasets
from epochal.app.http.context import Context, Services
from epochal.app.http.openapi import json_content, request_body
from epochal.app.http.requests import parse_json
from epochal.app.jobs.inputs import referred_to_by
from epochal.app.routes.models import Reference
from epochal.evaluation.held_out import HeldOut, load_job
from epochal.evaluation.report import Evaluation, evaluate, evaluate_held_out
from epochal.features.schema import Columns
from epochal.inference.rows import columns_of_rows
from epochal.planning.selection import hints_of
from epochal.problems import Problem
from epochal.spec.job import check_one_source
from epochal.tables.inference import Hints
from epochal.tables.layout import no_rows

router = APIRouter(tags=["models"])


class EvaluateRequest(BaseModel, extra="forbid"):
    dataset: str | None = Field(None, description="An uploaded dataset's id.")
    data: list[Any] | None = Field(None, description="The rows, in place of `dataset`.")
    held_out: bool = Field(False, description="In place of both: the rows that its job held out.")


@router.post(
    "/models/{ref}/evaluate",
    response_model=Evaluation,
    openapi_extra=request_body(
        json_content(EvaluateRequest, dataset={"dataset": "ID"}, held_out={"held_out": True})
    ),
)
async def evaluate_model(ref: Reference, request: Request, services: Context) -> Response:
    """Score the model on rows that have their targets. For a brain.js model, this is its `test`."""
    return await services.compute(_answer, services, ref, await request.body())


def _answer(services: Services, reference: str, body: bytes) -> Response:
    request = parse_json(EvaluateRequest, body)
    score = _score_held_out if request.held_out else _score_given
    evaluation = score(services, reference, request)
    return Response(evaluation.model_dump_json(exclude_unset=True), media_type="application/json")


def _score_held_out(services: Services, reference: str, request: EvaluateRequest) -> Evaluation:
    if request.dataset is not None or request.data is not None:
        detail = "`held_out` takes the place of `dataset` and `data`."
        raise Problem("conflicting_fields", detail, field="held_out")
    model_id, model = services.models.get(reference)
    with services.database.read() as connection:
        job = load_job(connection, model_id, model, services.settings)
    return evaluate_held_out(model_id, HeldOut.of(model, job))


def _score_given(services: Services, reference: str, request: EvaluateRequest) -> Evaluation:
    check_one_source(request.dataset, request.data)
    model_id, model = services.models.get(reference)
    columns: Columns
    if request.dataset is not None:
        with services.database.read() as connection, referred_to_by("dataset"):
            table = datasets.load(connection, request.dataset)
        columns, hints = table.columns, hints_of(table)
    elif request.data:
        schema = model.file.schema_with_targets
        columns, hints = columns_of_rows(request.data, schema, services.settings), Hints()
    else:
        raise no_rows()
    return evaluate(model_id, model, columns, hints, services.settings)
