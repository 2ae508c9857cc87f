import re
from typing import Annotated, Any

import orjson
from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from pydantic import BaseModel, Field

from app.forecasts.answers import Forecast
from app.http.context import Context, Services
from app.http.openapi import FILE_CONTENT, json_content, request_body
from app.http.requests import FileParameters, Upload, media_type, parse_json, read_upload
from app.models.document import TrainedModel
from app.predict.answers import Answer, predict_file, predict_rows, to_csv
from app.problems import Notice, Problem

router = APIRouter(tags=["predict"])

CSV = "text/csv"
ROWS_REQUEST = re.compile(rb'\s*{\s*("model"\s*:\s*"[^"]*"\s*,\s*)?"inputs"\s*:\s*\[')


class PredictRequest(BaseModel, extra="forbid"):
    model: str = Field(description="An id, a name (its serving version) or `name:version`")
    inputs: list[Any] = Field(
        description="Rows: objects of columns, or bare values for a model with one feature column"
    )


class PredictParameters(FileParameters):
    model: str | None = Field(None, description="The model to ask, when the body is a file")


class Predictions(BaseModel):
    model_id: str
    predictions: list[Any] = Field(description="Labels, or numbers in the target's units")
    probabilities: list[Any] = Field([], description="For classification only: {class: p}")
    likely: list[str | int] = Field(
        [], description="For a brain.js model with several outputs: the largest one's key or place"
    )
    warnings: list[Notice]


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
    as_csv = CSV in request.headers.get("accept", "").lower()
    if parameters.model is not None:
        upload = await read_upload(request, parameters.filename)
        return await run_in_threadpool(
            _answer_file, services, parameters.model, upload, parameters, as_csv
        )
    if request.query_params or media_type(request) in ("multipart/form-data", CSV):
        detail = "To predict for a file, name the model in the URL: /predict?model=NAME."
        raise Problem("invalid_request", detail, field="model")
    return await run_in_threadpool(_answer_rows, services, await request.body(), as_csv)


def _answer_rows(services: Services, body: bytes, as_csv: bool) -> Response:
    question = parse_json(PredictRequest, body)
    model_id, model = services.models.get(question.model)
    answer = predict_rows(model, question.inputs, services.settings)
    return _render(model_id, model, answer, as_csv)


def _answer_file(
    services: Services, reference: str, upload: Upload, parameters: FileParameters, as_csv: bool
) -> Response:
    if upload.filename is None and ROWS_REQUEST.match(upload.data):
        detail = 'With ?model= the body is a file. Send rows as {"model": ..., "inputs": [...]}.'
        raise Problem("invalid_request", detail, field="model")
    model_id, model = services.models.get(reference)
    options = parameters.read_options()
    with upload.explained():
        answer = predict_file(model, upload.data, upload.filename, options, services.settings)
    return _render(model_id, model, answer, as_csv)


def _render(
    model_id: str, model: TrainedModel, answer: Answer | Forecast, as_csv: bool
) -> Response:
    if as_csv:
        codes = ", ".join(dict.fromkeys(warning.code for warning in answer.warnings))
        headers = {"Epochal-Model-Id": model_id} | ({"Epochal-Warnings": codes} if codes else {})
        return Response(to_csv(model, answer), media_type=CSV, headers=headers)
    # Not built through `Predictions`, which would check a large answer value by value.
    body: dict[str, object] = {"model_id": model_id, "predictions": answer.predictions}
    if answer.probabilities is not None:
        body["probabilities"] = answer.probabilities
    if model.file.brainjs and (likely := answer.likely) is not None:
        body["likely"] = likely
    body["warnings"] = [warning.model_dump() for warning in answer.warnings]
    return Response(orjson.dumps(body), media_type="application/json")
