import re
from collections.abc import Callable
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from epochal.app.datasets import store as datasets
from epochal.app.http.access import require_api_key
from epochal.app.http.context import Context, Services
from epochal.app.http.openapi import FILE_CONTENT, json_content, request_body
from epochal.app.http.requests import (
    Body,
    FileParameters,
    Upload,
    json_body,
    media_type,
    uploaded_file,
)
from epochal.app.http.spooling import spooled_response
from epochal.app.predict.bodies import Predictions, PredictRequest, write_arrow, write_json
from epochal.app.predict.served import Served
from epochal.app.readers.pool import check_can_be_read, read_to_predict
from epochal.app.references import referred_to_by
from epochal.inference.answers import Answer
from epochal.inference.extras import Extras
from epochal.inference.placing import Placing
from epochal.pipeline import predict_in_place, predict_rows, predict_without_rows
from epochal.problems import Problem
from epochal.tables.header import no_rows
from epochal.tables.matching import find_name
from epochal.tables.options import Reading, ReadOptions
from epochal.tables.reading import Cells

router = APIRouter(tags=["predict"])


SMALL_BODY_BYTES = 2**16
CSV, ARROW = "text/csv", "application/vnd.apache.arrow.stream"
ROWS_REQUEST = re.compile(rb'\s*{\s*("model"\s*:\s*"[^"]*"\s*,\s*)?"inputs"\s*:\s*\[')


class PredictParameters(FileParameters, Extras, Placing):
    model: str | None = Field(None, description="The model to ask, when the body is a file")
    dataset: str | None = Field(None, description="A stored dataset's id, in place of the file")


PREDICT_BODY = (
    json_content(PredictRequest, xor={"model": "xor", "inputs": [[0, 1], [1, 1]]}) | FILE_CONTENT
)


@router.post(
    "/predict",
    response_model=Predictions,
    responses={200: {"content": {CSV: {"schema": {"type": "string"}}}}},
    openapi_extra=request_body(PREDICT_BODY),
)
async def predict(
    parameters: Annotated[PredictParameters, Query()], request: Request, services: Context
) -> Response:
    """Answer for rows, a dataset or, with `?model=`, a file. `Accept` may ask for CSV or Arrow."""
    render = renderer(request)
    if parameters.model is not None:
        check_can_be_read(
            int(request.headers.get("content-length", 0)), services.memory.predictions
        )
        async with uploaded_file(request, parameters.filename) as upload:
            ask = partial(_answer_file, services, parameters.model, upload, parameters)
            if parameters.dataset is not None:
                if upload.size or parameters.read_options().model_dump(exclude_defaults=True):
                    detail = "A `dataset` has been read already. Send no file, or options for one."
                    raise Problem("conflicting_fields", detail, field="dataset")
                ask = partial(_answer_dataset, request, services, parameters.model, parameters)
            return await in_turn(request, services, upload, partial(_reply, request, ask, render))
    if request.query_params or media_type(request) in ("multipart/form-data", CSV):
        detail = (
            "To predict for a file, name the model in the URL: /predict?model=NAME. "
            "With JSON rows, every option goes in the body."
        )
        raise Problem("invalid_request", detail, field="model")
    async with json_body(request) as body:
        ask = partial(_answer_rows, request, services, body, as_table=render is not _as_json)
        return await in_turn(request, services, body, partial(_reply, request, ask, render))


async def in_turn[Result](
    request: Request, services: Services, body: Body, task: Callable[[], Result]
) -> Result:
    """A small prediction must not queue behind large ones."""
    seems_small = body.size <= SMALL_BODY_BYTES
    return await services.predictions.run(request.receive, task, seems_small=seems_small)


def _reply(
    request: Request,
    ask: Callable[[], tuple[Served, Answer]],
    render: Callable[[Served, Answer], Response],
) -> Response:
    served, answer = ask()
    response = render(served, answer)
    served.count(answer)
    request.scope["rows"] = len(answer)
    return response


def _answer_rows(
    request: Request, services: Services, body: Body, as_table: bool
) -> tuple[Served, Answer]:
    limits = services.settings
    question = body.parse(PredictRequest, limits)
    if question.dataset is not None:
        if question.inputs is not None:
            detail = "Give `inputs` or `dataset`, not both."
            raise Problem("conflicting_fields", detail, field="dataset")
        return _answer_dataset(request, services, question.model, question)
    served = services.models.find(question.model)
    if not (as_table or question.is_placed):
        return served, predict_rows(served.model, question.inputs, limits, extras=question)
    if question.inputs is None:
        return served, predict_without_rows(served.model, limits, question, question)
    cells = Cells([], Reading(format="json"), rows=question.inputs)
    return served, predict_in_place(served.model, cells, ReadOptions(), limits, question, question)


def _answer_dataset(
    request: Request, services: Services, reference: str, asked: PredictRequest | PredictParameters
) -> tuple[Served, Answer]:
    require_api_key(request.scope, "dataset")
    served = services.models.find(reference)
    with services.database.read() as connection, referred_to_by("dataset"):
        table = datasets.load(connection, str(asked.dataset))
    reading, inputs = table.summary.reading, {c.name for c in served.model.file.input_schema}
    # What was guessed or left out of the file bears on the answers too.
    warnings = [
        notice
        for notice in table.summary.warnings
        if notice.column is None or find_name(notice.column, inputs)
    ]
    cells = Cells(list(table.columns.values()), reading, warnings, places=table.places)
    options = ReadOptions(decimal=reading.decimal)
    return served, predict_in_place(served.model, cells, options, services.settings, asked, asked)


def _answer_file(
    services: Services, reference: str, upload: Upload, parameters: PredictParameters
) -> tuple[Served, Answer]:
    if upload.filename is None and ROWS_REQUEST.match(upload.beginning()):
        detail = 'With ?model= the body is a file. Send rows as {"model": ..., "inputs": [...]}.'
        raise Problem("invalid_request", detail, field="model")
    served = services.models.find(reference)
    options, limits = parameters.read_options(), services.settings
    if not upload.size and upload.filename is None and served.model.file.history:
        return served, predict_without_rows(served.model, limits, parameters, parameters)
    with upload.explained():
        schema, kept = served.model.file.input_schema, parameters.kept_inputs(served.model.file)
        cells = read_to_predict(upload.file, upload.filename, options, limits, schema, kept)
        if not cells:
            raise no_rows()
        return served, predict_in_place(
            served.model, cells, options, limits, parameters, parameters
        )


def renderer(request: Request) -> Callable[[Served, Answer], Response]:
    accepted = request.headers.get("accept", "").lower()
    return _as_csv if CSV in accepted else _as_arrow if ARROW in accepted else _as_json


def _as_json(served: Served, answer: Answer) -> Response:
    return spooled_response(partial(write_json, served, answer), "application/json")


def _as_arrow(served: Served, answer: Answer) -> Response:
    return spooled_response(partial(write_arrow, served, answer), ARROW)


def _as_csv(served: Served, answer: Answer) -> Response:
    codes = ", ".join(dict.fromkeys(warning.code for warning in answer.warnings))
    headers = {"Epochal-Model-Id": served.id} | ({"Epochal-Warnings": codes} if codes else {})
    return spooled_response(answer.write_csv, CSV, headers)
