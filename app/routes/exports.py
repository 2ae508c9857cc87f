from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import JSONResponse

from epochal.app.http.context import Context, Services
from epochal.app.http.spooling import spooled_response
from epochal.app.models import store
from epochal.app.routes.models import Reference
from epochal.formats import schema
from epochal.formats.writing import BYTES, JSON, SCRIPT, WRITERS, Writer
from epochal.interface import ExportFormat
from epochal.memory import reserve

router = APIRouter(tags=["models"])

_EXPORTED_WEIGHT_BYTES = 64  # as a Python float, and then as text


class _SchemaResponse(JSONResponse):
    media_type = "application/schema+json"


_FILES = {
    BYTES: {"schema": {"type": "string", "format": "binary"}},
    SCRIPT: {"schema": {"type": "string"}},
}


@router.get(
    "/models/{ref}/export", response_model=dict[str, object], responses={200: {"content": _FILES}}
)
async def export_model(
    ref: Reference,
    request: Request,
    services: Context,
    format: Annotated[
        ExportFormat, Query(description="`POST /models` takes `json` and `brainjs` back")
    ] = "json",
) -> Response:
    """The whole model as a file that answers as `/predict` does, or the reason why none would."""
    if format == "json":
        return await services.compute(request, _as_stored, services, ref)
    return await services.compute(request, _converted, services, ref, WRITERS[format])


@router.get("/schemas/model.json", response_class=_SchemaResponse)
def get_model_schema() -> dict[str, Any]:
    """The JSON Schema of a model that is exported as `json`."""
    return schema.of_model_file()


def _as_stored(services: Services, ref: str) -> Response:
    with services.database.read() as connection:
        model_id = store.resolve(connection, ref)
        stored = store.read_json(connection, model_id)
    return _file(stored, f"{model_id}.json", JSON)


def _converted(services: Services, ref: str, writer: Writer) -> Response:
    model_id, model = services.models.get(ref)
    weights = sum(array.size for member in model.members for array in member.parameters.values())
    reserve(_EXPORTED_WEIGHT_BYTES * weights, "The export")
    return _file(writer.write(model, model_id), f"{model_id}.{writer.suffix}", writer.media_type)


def _file(body: bytes, filename: str, media_type: str) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{filename}"'}
    return spooled_response(lambda file: file.write(body), media_type, headers)
