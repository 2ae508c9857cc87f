import re
from collections.abc import Callable
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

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
from epochal.inference.answers import Answer
from epochal.inference.extras import Extras
from epochal.pipeline import predict_cells, predict_rows
from epochal.problems import Problem

router = APIRouter(tags=["predict"])


SMALL_BODY_BYTES = 2**16
CSV, ARROW = "text/csv", "application/vnd.apache.arrow.stream"
ROWS_REQUEST = re.compile(rb'\s*{\s*("model"\s*:\s*"[^"]*"\s*,\s*)?"inputs"\s*:\s*\[')


class PredictParameters(FileParameters, Extras):
    model: str | None = Field(None, description="The model to ask, when the body is a file")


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
    """Answer for JSON rows or, with `?model=`, for a file. `Accept` may ask for CSV or Arrow."""
    accepted = request.headers.get("accept", "").lower()
    render = _as_csv if CSV in accepted else _as_arrow if ARROW in accepted else _as_json
    if parameters.model is not None:
        check_can_be_read(
            int(request.headers.get("content-length", 0)), services.memory.predictions
        )
        async with uploaded_file(request, parameters.filename) as upload:
            ask = partial(_answer_file, services, parameters.model, upload, parameters)
            return await in_turn(request, services, upload, partial(_reply, request, ask, render))
    if request.query_params or media_type(request) in ("multipart/form-data", CSV):
        detail = (
            "To predict for a file, name the model in the URL: /predict?model=NAME. "
            "With JSON rows, every option goes in the body."
        )
        raise Problem("invalid_request", detail, field="model")
    async with json_body(request) as body:
        ask = partial(_answer_rows, services, body)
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


def _answer_rows(services: Services, body: Body) -> tuple[Served, Answer]:
    question = body.parse(PredictRequest, services.settings)
    served = services.models.find(question.model)
    return served, predict_rows(served.model, question.inputs, services.settings, extras=question)


def _answer_file(
    services: Services, reference: str, upload: Upload, parameters: PredictParameters
) -> tuple[Served, Answer]:
    if upload.filename is None and ROWS_REQUEST.match(upload.beginning()):
        detail = 'With ?model= the body is a file. Send rows as {"model": ..., "inputs": [...]}.'
        raise Problem("invalid_request", detail, field="model")
    served = services.models.find(reference)
    options, limits = parameters.read_options(), services.settings
    with upload.explained():
        schema = served.model.file.input_schema
        cells = read_to_predict(upload.file, upload.filename, options, limits, schema)
        return served, predict_cells(served.model, cells, options, limits, parameters)


def _as_json(served: Served, answer: Answer) -> Response:
    return spooled_response(partial(write_json, served, answer), "application/json")


def _as_arrow(served: Served, answer: Answer) -> Response:
    return spooled_response(partial(write_arrow, served, answer), ARROW)


def _as_csv(served: Served, answer: Answer) -> Response:
    codes = ", ".join(dict.fromkeys(warning.code for warning in answer.warnings))
    headers = {"Epochal-Model-Id": served.id} | ({"Epochal-Warnings": codes} if codes else {})
    return spooled_response(answer.write_csv, CSV, headers)
