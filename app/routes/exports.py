from collections.abc import Callable
from importlib.util import find_spec
from typing import Annotated, Any, Literal, NamedTuple

from fastapi import APIRouter, Query, Response
from fastapi.responses import JSONResponse

from epochal.app.http.context import Context, Services
from epochal.app.models import store
from epochal.app.routes.models import Reference
from epochal.formats import schema
from epochal.formats.brainjs import exporting
from epochal.formats.javascript import module
from epochal.model.document import TrainedModel
from epochal.problems import Problem

router = APIRouter(tags=["models"])

Format = Literal["json", "brainjs", "onnx", "javascript"]

_JSON, _BYTES, _SCRIPT = "application/json", "application/octet-stream", "text/javascript"


class _Writer(NamedTuple):
    suffix: str
    media_type: str
    write: Callable[[TrainedModel, str], bytes]


class _SchemaResponse(JSONResponse):
    media_type = "application/schema+json"


def _write_onnx(model: TrainedModel, model_id: str) -> bytes:
    if find_spec("onnx") is None:
        detail = "The server needs the `onnx` extra for this format: pip install 'epochal[onnx]'."
        raise Problem("missing_extra", detail, field="format")
    from epochal.formats.onnx.model import write

    return write(model, model_id)


_WRITERS = {
    "brainjs": _Writer("brainjs.json", _JSON, lambda model, _: exporting.write(model)),
    "onnx": _Writer("onnx", _BYTES, _write_onnx),
    "javascript": _Writer("mjs", _SCRIPT, module.write),
}
_FILES = {
    _BYTES: {"schema": {"type": "string", "format": "binary"}},
    _SCRIPT: {"schema": {"type": "string"}},
}


@router.get(
    "/models/{ref}/export", response_model=dict[str, object], responses={200: {"content": _FILES}}
)
async def export_model(
    ref: Reference,
    services: Context,
    format: Annotated[
        Format, Query(description="`POST /models` takes `json` and `brainjs` back")
    ] = "json",
) -> Response:
    """The whole model as a file that answers as `/predict` does, or the reason why none would."""
    if format != "json":
        return await services.compute(_converted, services, ref, _WRITERS[format])
    model_id = await services.read(store.resolve, ref)
    return _file(await services.read(store.read_json, model_id), f"{model_id}.json", _JSON)


@router.get("/schemas/model.json", response_class=_SchemaResponse)
def get_model_schema() -> dict[str, Any]:
    """The JSON Schema of a model that is exported as `json`."""
    return schema.of_model_file()


def _converted(services: Services, ref: str, writer: _Writer) -> Response:
    model_id, model = services.models.get(ref)
    return _file(writer.write(model, model_id), f"{model_id}.{writer.suffix}", writer.media_type)


def _file(body: bytes, filename: str, media_type: str) -> Response:
    headers = {"Content-Disposition": f'attachment; filename="{filename}"'}
    return Response(body, media_type=media_type, headers=headers)
