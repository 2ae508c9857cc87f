from fastapi import APIRouter
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, Gauge, generate_latest

from epochal.app.database.connection import OUTAGES
from epochal.app.http.context import Context
from epochal.app.metrics import state

router = APIRouter(tags=["operations"])

DATABASE_UP = Gauge("epochal_database_up", "1 if the database answered this scrape")
MEMORY_RESERVED = Gauge("epochal_memory_reserved_bytes", "What requests and local jobs hold")


@router.get("/metrics", response_class=PlainTextResponse)
async def get_metrics(services: Context) -> PlainTextResponse:
    """Jobs, the queue, workers, requests and predictions, in Prometheus's text format."""
    try:
        stored = generate_latest(await services.read(state.read))
    except OUTAGES:  # the request metrics matter most during an outage
        stored = b""
    MEMORY_RESERVED.set(services.memory.reserved)
    DATABASE_UP.set(bool(stored))
    return PlainTextResponse(stored + generate_latest(), media_type=CONTENT_TYPE_LATEST)
