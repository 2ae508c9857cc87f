from functools import partial
from importlib.metadata import version

from fastapi import APIRouter, Request, Response

from epochal.app.http.context import Context, Services
from epochal.app.http.openapi import json_content, request_body
from epochal.app.http.requests import Body, json_body, json_length
from epochal.app.http.spooling import spooled_response
from epochal.app.models import store
from epochal.app.open_inference import replies
from epochal.app.open_inference.messages import (
    InferenceRequest,
    InferenceResponse,
    ModelMetadata,
    ModelState,
    ServerMetadata,
    ServerState,
)
from epochal.app.predict.served import Served
from epochal.app.routes.health import check_readiness
from epochal.app.routes.predict import in_turn
from epochal.json_limits import check_json
from epochal.kinds import kind_of_model
from epochal.model.tensors import input_tensors

router = APIRouter(tags=["open inference protocol"])

PLATFORM = "epochal"
INFERENCE_BODY = request_body(
    json_content(
        InferenceRequest,
        xor={"inputs": [{"name": "input", "datatype": "FP64", "shape": [1, 2], "data": [0, 1]}]},
    )
)


@router.get("/v2")
@router.get("/v2/", include_in_schema=False)  # as the protocol's own OpenAPI file has it
async def describe_server() -> ServerMetadata:
    """The server's name, version and extensions."""
    return ServerMetadata(
        name=PLATFORM, version=version("epochal"), extensions=["binary_tensor_data"]
    )


@router.get("/v2/health/live")
async def probe_liveness() -> ServerState:
    """The process is alive."""
    return ServerState()


@router.get("/v2/health/ready")
def probe_readiness(services: Context) -> ServerState:
    """503 if the database does not answer."""
    check_readiness(services)
    return ServerState()


@router.get("/v2/models/{name}")
async def describe_model(name: str, request: Request, services: Context) -> ModelMetadata:
    """The tensors that the serving version takes and gives."""
    return await _describe(request, services, name, None)


@router.get("/v2/models/{name}/versions/{version}")
async def describe_version(
    name: str, version: str, request: Request, services: Context
) -> ModelMetadata:
    """The tensors that one version takes and gives."""
    return await _describe(request, services, name, version)


@router.get("/v2/models/{name}/ready")
async def probe_model(name: str, request: Request, services: Context) -> ModelState:
    """Load the model. 404 if there is none."""
    await _load(request, services, name)
    return ModelState(name=name, ready=True)


@router.get("/v2/models/{name}/versions/{version}/ready")
async def probe_version(name: str, version: str, request: Request, services: Context) -> ModelState:
    """Load one version. 404 if there is none."""
    await _load(request, services, replies.reference(name, version))
    return ModelState(name=name, ready=True)


@router.post(replies.INFER_PATH, response_model=InferenceResponse, openapi_extra=INFERENCE_BODY)
async def infer(name: str, request: Request, services: Context) -> Response:
    """Answer as `/predict` does, for one tensor a column."""
    return await _infer(services, request, name, None)


@router.post(
    replies.INFER_VERSION_PATH,
    response_model=InferenceResponse,
    openapi_extra=INFERENCE_BODY,
)
async def infer_with_version(
    name: str, version: str, request: Request, services: Context
) -> Response:
    """Infer with one version of the model."""
    return await _infer(services, request, name, version)


async def _describe(
    request: Request, services: Services, name: str, version: str | None
) -> ModelMetadata:
    reference = replies.reference(name, version)
    file = (await _load(request, services, reference)).model.file
    return ModelMetadata(
        name=name,
        versions=list(map(str, await services.read(store.versions, name))),
        platform=PLATFORM,
        inputs=input_tensors(file),
        outputs=kind_of_model(file).output_tensors(file),
    )


async def _infer(services: Services, request: Request, name: str, version: str | None) -> Response:
    def respond(body: Body) -> Response:
        data = body.read()
        length = json_length(request.scope, data)
        check_json(data[:length], services.settings)
        served = services.models.find(replies.reference(name, version))
        questions = [replies.Question(data, length, name, version)]
        answer = replies.answer(served.patient, questions)
        [reply] = replies.write(served, questions, answer)
        headers = {key.decode(): value.decode() for key, value in reply.headers}
        response = spooled_response(lambda file: file.write(reply.body), headers=headers)
        served.count(answer)
        request.scope["rows"] = reply.rows
        return response

    async with json_body(request) as body:
        return await in_turn(request, services, body, partial(respond, body))


async def _load(request: Request, services: Services, reference: str) -> Served:
    find = partial(services.models.find, reference)
    return await services.predictions.run(request.receive, find, seems_small=True)
