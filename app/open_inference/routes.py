from functools import partial
from importlib.metadata import version

from fastapi import APIRouter, Request, Response
from fastapi.concurrency import run_in_threadpool

from app.health.routes import check_readiness
from app.http.context import Context, Services
from app.http.openapi import json_content, request_body
from app.http.requests import JSON_LENGTH_HEADER, json_length
from app.ids import new_id
from app.models import store
from app.models.tensors import input_tensors, output_tensors
from app.open_inference import wire
from app.open_inference.columns import predict_tensors, tensors_of
from app.open_inference.messages import (
    InferenceRequest,
    InferenceResponse,
    ModelMetadata,
    ModelState,
    ServerMetadata,
    ServerState,
)
from app.predict.answers import row_count
from app.predict.routes import off_the_loop

router = APIRouter(prefix="/v2", tags=["open inference protocol"])

PLATFORM = "epochal"
INFERENCE_BODY = request_body(
    json_content(
        InferenceRequest,
        xor={"inputs": [{"name": "input", "datatype": "FP64", "shape": [1, 2], "data": [0, 1]}]},
    )
)


@router.get("")
@router.get("/", include_in_schema=False)  # as the protocol's own OpenAPI file has it
async def describe_server() -> ServerMetadata:
    """The server's name, version and extensions."""
    return ServerMetadata(
        name=PLATFORM, version=version("epochal"), extensions=["binary_tensor_data"]
    )


@router.get("/health/live")
async def probe_liveness() -> ServerState:
    """The process is alive."""
    return ServerState()


@router.get("/health/ready")
def probe_readiness(services: Context) -> ServerState:
    """503 if the database does not answer."""
    check_readiness(services)
    return ServerState()


@router.get("/models/{name}")
async def describe_model(name: str, services: Context) -> ModelMetadata:
    """The tensors that the serving version takes and gives."""
    return await _describe(services, name, name)


@router.get("/models/{name}/versions/{version}")
async def describe_version(name: str, version: str, services: Context) -> ModelMetadata:
    """The tensors that one version takes and gives."""
    return await _describe(services, name, f"{name}:{version}")


@router.get("/models/{name}/ready")
def probe_model(name: str, services: Context) -> ModelState:
    """Load the model. 404 if there is none."""
    services.models.find(name)
    return ModelState(name=name, ready=True)


@router.get("/models/{name}/versions/{version}/ready")
def probe_version(name: str, version: str, services: Context) -> ModelState:
    """Load one version. 404 if there is none."""
    services.models.find(f"{name}:{version}")
    return ModelState(name=name, ready=True)


@router.post("/models/{name}/infer", response_model=InferenceResponse, openapi_extra=INFERENCE_BODY)
async def infer(name: str, request: Request, services: Context) -> Response:
    """Answer as `/predict` does, for one tensor a column."""
    return await _infer(services, request, name, None)


@router.post(
    "/models/{name}/versions/{version}/infer",
    response_model=InferenceResponse,
    openapi_extra=INFERENCE_BODY,
)
async def infer_with_version(
    name: str, version: str, request: Request, services: Context
) -> Response:
    """The same, from one version."""
    return await _infer(services, request, name, version)


async def _describe(services: Services, name: str, reference: str) -> ModelMetadata:
    file = (await run_in_threadpool(services.models.find, reference)).model.file
    return ModelMetadata(
        name=name,
        versions=list(map(str, await services.read(store.versions, name))),
        platform=PLATFORM,
        inputs=input_tensors(file),
        outputs=output_tensors(file),
    )


async def _infer(services: Services, request: Request, name: str, version: str | None) -> Response:
    body = await request.body()
    answer = partial(_answer, services, request, body, name, version)
    return await off_the_loop(services, len(body), answer)


def _answer(
    services: Services, request: Request, body: bytes, name: str, version: str | None
) -> Response:
    served = services.models.find(name if version is None else f"{name}:{version}")
    question, tensors = wire.read(body, json_length(request, body))
    answer = predict_tensors(served.model, tensors, services.settings)
    request.scope["rows"] = row_count(answer)
    parameters = {"model_id": served.id}
    if answer.warnings:
        parameters["warnings"] = "\n".join(f"{own.code}: {own.detail}" for own in answer.warnings)
    fields: dict[str, object] = {
        "id": new_id("request") if question.id is None else question.id,
        "model_name": name,
        **({} if version is None else {"model_version": version}),
        "parameters": parameters,
    }
    head, tails = wire.write(fields, tensors_of(served.model.file, answer), question)
    if not tails:
        return Response(head, media_type="application/json")
    headers = {JSON_LENGTH_HEADER: str(len(head))}
    return Response(b"".join([head, *tails]), 200, headers, "application/octet-stream")
