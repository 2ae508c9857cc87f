import re
from collections.abc import Callable
from functools import partial
from typing import Annotated, TypeVar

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
from epochal.app.predict.bodies import Predictions, PredictRequest, to_json
from epochal.app.predict.served import Served
from epochal.inference.answers import Answer, predict_file, predict_rows, row_count, to_csv
from epochal.kinds.forecast.answers import Forecast
from epochal.problems import Problem

router = APIRouter(tags=["predict"])

Result = TypeVar("Result")

CSV = "text/csv"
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
    """Answer for JSON rows or, with `?model=`, for a file. `Accept: text/csv` gives CSV."""
    render = _as_csv if CSV in request.headers.get("accept", "").lower() else _as_json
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
    request.scope["rows"] = row_count(answer)
    return await off_the_loop(services, size, partial(render, served, answer))


async def off_the_loop(services: Services, body_bytes: int, task: Callable[[], Result]) -> Result:
    """A small request must not queue behind large ones."""
    if body_bytes > QUICK_JSON_BYTES:
        return await services.compute(task)
    return await run_in_threadpool(task)


def _answer_rows(services: Services, body: bytes) -> tuple[Served, Answer | Forecast]:
    question = parse_json(PredictRequest, body)
    served = services.models.find(question.model)
    return served, predict_rows(served.model, question.inputs, services.settings)


def _answer_file(
    services: Services, reference: str, upload: Upload, parameters: FileParameters
) -> tuple[Served, Answer | Forecast]:
    if upload.filename is None and ROWS_REQUEST.match(upload.data):
        detail = 'With ?model= the body is a file. Send rows as {"model": ..., "inputs": [...]}.'
        raise Problem("invalid_request", detail, field="model")
    served = services.models.find(reference)
    options, limits = parameters.read_options(), services.settings
    with upload.explained():
        return served, predict_file(served.model, upload.data, upload.filename, options, limits)


def _as_json(served: Served, answer: Answer | Forecast) -> Response:
    return Response(to_json(served, answer), media_type="application/json")


def _as_csv(served: Served, answer: Answer | Forecast) -> Response:
    codes = ", ".join(dict.fromkeys(warning.code for warning in answer.warnings))
    headers = {"Epochal-Model-Id": served.id} | ({"Epochal-Warnings": codes} if codes else {})
    return Response(to_csv(served.model, answer), media_type=CSV, headers=headers)
