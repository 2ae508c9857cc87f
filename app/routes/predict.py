import re
from collections.abc import Callable
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import Field

from epochal.app.http.context import Context, Services
from epochal.app.http.openapi import FILE_CONTENT, json_content, request_body
from epochal.app.http.requests import (
    QUICK_JSON_BYTES,
    FileParameters,
    Upload,
    media_type,
    parse_json,
    read_upload,
)
from epochal.app.predict.bodies import Predictions, PredictRequest, to_arrow, to_json
from epochal.app.predict.served import Served
from epochal.app.readers.pool import read_to_predict
from epochal.inference.answers import Answer
from epochal.pipeline import predict_cells, predict_rows
from epochal.problems import Problem

router = APIRouter(tags=["predict"])


CSV, ARROW = "text/csv", "application/vnd.apache.arrow.stream"
ROWS_REQUEST = re.compile(rb'\s*{\s*("model"\s*:\s*"[^"]*"\s*,\s*)?"inputs"\s*:\s*\[')


class PredictParameters(FileParameters):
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
        upload = await read_upload(request, parameters.filename)
        size = len(upload.data)
        ask = partial(_answer_file, services, parameters.model, upload, parameters)
    elif request.query_params or media_type(request) in ("multipart/form-data", CSV):
        detail = "To predict for a file, name the model in the URL: /predict?model=NAME."
        raise Problem("invalid_request", detail, field="model")
    else:
        size = len(body := await request.body())
        ask = partial(_answer_rows, services, body)
    served, answer = await off_the_loop(services, size, ask)
    request.scope["rows"] = len(answer)
    return await off_the_loop(services, size, partial(render, served, answer))


async def off_the_loop[Result](
    services: Services, body_bytes: int, task: Callable[[], Result]
) -> Result:
    """A small request must not queue behind large ones."""
    if body_bytes > QUICK_JSON_BYTES:
        return await services.compute(task)
    return await run_in_threadpool(task)


def _answer_rows(services: Services, body: bytes) -> tuple[Served, Answer]:
    question = parse_json(PredictRequest, body)
    served = services.models.find(question.model)
    return served, predict_rows(served.model, question.inputs, services.settings)


def _answer_file(
    services: Services, reference: str, upload: Upload, parameters: FileParameters
) -> tuple[Served, Answer]:
    if upload.filename is None and ROWS_REQUEST.match(upload.data):
        detail = 'With ?model= the body is a file. Send rows as {"model": ..., "inputs": [...]}.'
        raise Problem("invalid_request", detail, field="model")
    served = services.models.find(reference)
    options, limits = parameters.read_options(), services.settings
    with upload.explained():
        schema = served.model.file.input_schema
        cells = read_to_predict(upload.data, upload.filename, options, limits, schema)
        return served, predict_cells(served.model, cells, options, limits)


def _as_json(served: Served, answer: Answer) -> Response:
    return Response(to_json(served, answer), media_type="application/json")


def _as_arrow(served: Served, answer: Answer) -> Response:
    return Response(to_arrow(served, answer), media_type=ARROW)


def _as_csv(served: Served, answer: Answer) -> Response:
    codes = ", ".join(dict.fromkeys(warning.code for warning in answer.warnings))
    headers = {"Epochal-Model-Id": served.id} | ({"Epochal-Warnings": codes} if codes else {})
    return Response(answer.to_csv(), media_type=CSV, headers=headers)
