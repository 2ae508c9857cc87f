from typing import Literal

from fastapi import APIRouter, Response
from fastapi.concurrency import run_in_threadpool

from app.brainjs import exporting
from app.http.context import Context
from app.models import store
from app.models.routes import Reference

router = APIRouter(tags=["models"])


@router.get("/models/{ref}/export", response_model=dict[str, object])
async def export_model(
    ref: Reference, services: Context, format: Literal["json", "brainjs"] = "json"
) -> Response:
    """The whole model, preprocessing included, as a file that `POST /models` takes."""
    if format == "brainjs":
        model_id, model = await run_in_threadpool(services.models.get, ref)
        body, filename = await run_in_threadpool(exporting.write, model), f"{model_id}.brainjs.json"
    else:
        model_id = await services.read(store.resolve, ref)
        body, filename = await services.read(store.read_json, model_id), f"{model_id}.json"
    return Response(
        body,
        media_type="application/json",
        headers={"Content-Disposition": f'attachment; filename="{filename}"'},
    )
