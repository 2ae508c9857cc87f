from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from fastapi.responses import JSONResponse

from epochal.app.http.context import Context, Services
from epochal.app.models import store
from epochal.app.routes.models import Reference
from epochal.formats import schema
from epochal.formats.writing import BYTES, JSON, SCRIPT, WRITERS, Writer
from epochal.interface import ExportFormat

router = APIRouter(tags=["models"])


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
    services: Context,
    format: Annotated[
        ExportFormat, Query(description="`POST /models` takes `json` and `brainjs` back")
    ] = "json",
) -> Response:
    """The whole model as a file that answers as `/predict` does, or the reason why none would."""
    if format != "json":
        return await services.compute(_converted, services, ref, WRITERS[format])
    model_id = await services.read(store.resolve, ref)
    return _file(await services.read(store.read_json, model_id), f"{model_id}.json", JSON)


@router.get("/schemas/model.json", response_class=_SchemaResponse)
def get_model_schema() -> dict[str, Any]:
    """The JSON Schema of a model that is exported as `json`."""
    return schema.of_model_file()


def _converted(services: Services, ref: str, writer: Writer) -> Response:
    model_id, model = services.models.get(ref)
    return _file(writer.write(model, model_id), f"{model_id}.{writer.suffix}", writer.media_type)


def _file(body: bytes, filename: str, media_type: str) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{filename}"'}
    return Response(body, media_type=media_type, headers=headers)
