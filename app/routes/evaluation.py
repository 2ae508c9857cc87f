from typing import Any

import orjson
from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field

from epochal.app.datasets import store as datasets
from epochal.app.http.context import Context, Services
from epochal.app.http.openapi import json_content, request_body
from epochal.app.http.requests import Body, json_body
from epochal.app.jobs import inputs, plans
from epochal.app.jobs import store as jobs
from epochal.app.models import store as models
from epochal.app.references import referred_to_by
from epochal.app.routes.models import Reference
from epochal.app.routes.predict import CSV, renderer
from epochal.app.status import UNFINISHED
from epochal.evaluation.held_out import no_held_out_rows
from epochal.evaluation.report import Evaluation
from epochal.features.schema import Columns
from epochal.inference.rows import columns_of_rows, names_in
from epochal.kinds.brainjs.scoring import BrainjsEvaluation
from epochal.model.document import TrainedModel
from epochal.pipeline import answer_held_out, evaluate, score_held_out
from epochal.planning.plan import Inputs, Plan
from epochal.planning.selection import hints_of
from epochal.planning.weights import weight_schema
from epochal.problems import Notice, Problem
from epochal.spec.job import JobSpec, check_one_source
from epochal.tables.header import no_rows
from epochal.tables.hints import Hints
from epochal.tables.matching import find_name

router = APIRouter(tags=["models"])


class ModelEvaluation(BrainjsEvaluation):
    model_id: str


class HeldOutPredictions(BaseModel):
    model_id: str
    rows: list[int] = Field(description="Each one's place in its file.")
    expected: list[Any]
    predictions: list[Any]
    probabilities: list[Any] = Field([], description="For classification only: {class: p}")
    warnings: list[Notice]


class EvaluateRequest(BaseModel, extra="forbid"):
    dataset: str | None = Field(None, description="An uploaded dataset's id.")
    data: list[Any] | None = Field(None, description="The rows, in place of `dataset`.")
    held_out: bool = Field(False, description="In place of both: the rows that its job held out.")


@router.post(
    "/models/{ref}/evaluate",
    response_model=ModelEvaluation,
    openapi_extra=request_body(
        json_content(EvaluateRequest, dataset={"dataset": "ID"}, held_out={"held_out": True})
    ),
)
async def evaluate_model(ref: Reference, request: Request, services: Context) -> Response:
    """Score the model on rows that have their targets. For a brain.js model, this is its `test`."""
    async with json_body(request) as body:
        return await services.compute(request, _answer, services, ref, body)


@router.get(
    "/jobs/{id}/held_out",
    tags=["jobs"],
    response_model=HeldOutPredictions,
    responses={200: {"content": {CSV: {"schema": {"type": "string"}}}}},
)
async def get_held_out(id: str, request: Request, services: Context) -> Response:
    """Each held-out row's answer, from networks that never saw it. `Accept` may ask for CSV."""

    def answer() -> Response:
        with services.database.read() as connection:
            job = jobs.get(connection, id)
        if job.status in UNFINISHED:
            raise Problem("job_unfinished", f"The job is {job.status.value}. Wait for its end.")
        if job.model_id is None:
            raise Problem("no_held_out_rows", "The job has no model, or that was deleted.")
        served = services.models.find(job.model_id)
        held_out = answer_held_out(served.model, *_job_of(services, served.id))
        return renderer(request)(served, held_out)

    return await services.compute(request, answer)


def _answer(services: Services, reference: str, body: Body) -> Response:
    request = body.parse(EvaluateRequest, services.settings)
    if not request.held_out:
        check_one_source(request.dataset, request.data)
    elif request.dataset is not None or request.data is not None:
        detail = "`held_out` takes the place of `dataset` and `data`."
        raise Problem("conflicting_fields", detail, field="held_out")
    model_id, model = services.models.get(reference)
    if request.held_out:
        evaluation = score_held_out(model, *_job_of(services, model_id))
    else:
        evaluation = _score_given(services, model, request)
    answer = {"model_id": model_id} | evaluation.to_dict()
    return Response(orjson.dumps(answer), media_type="application/json")


def _job_of(services: Services, model_id: str) -> tuple[Inputs, Plan | None]:
    with services.database.read() as connection:
        if (job_id := models.get(connection, model_id).job_id) is None:
            raise no_held_out_rows("it was imported, or its job was deleted")
        try:
            spec = JobSpec.model_validate(jobs.get(connection, job_id).spec)
            # Only the job's rows are needed, so its `from_model` may have been deleted.
            spec = spec.model_copy(update={"from_model": None})
            loaded = inputs.load(connection, spec, services.settings)
        except Problem as problem:
            if not problem.code.endswith("_not_found"):
                raise
            raise no_held_out_rows("its job, or what that job used, was deleted") from problem
        return loaded, plans.read(connection, job_id)


def _score_given(services: Services, model: TrainedModel, request: EvaluateRequest) -> Evaluation:
    columns: Columns
    if request.dataset is not None:
        with services.database.read() as connection, referred_to_by("dataset"):
            table = datasets.load(connection, request.dataset)
        columns, hints = table.columns, hints_of(table)
    elif request.data:
        schema = model.file.schema_with_targets(names_in(request.data))
        weight, first = model.file.weight, request.data[0]
        if weight and isinstance(first, dict) and find_name(weight, first):
            schema = [*schema, weight_schema(weight)]
        columns, hints = columns_of_rows(request.data, schema, services.settings), Hints()
    else:
        raise no_rows()
    return evaluate(model, columns, hints, services.settings)
