from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel, Field
from sqlalchemy import select

from epochal.app.database.schema import jobs
from epochal.app.http.context import Context

router = APIRouter(tags=["operations"])


class Health(BaseModel):
    status: Literal["ok", "degraded"]


class Readiness(Health):
    redis: Literal["ok", "unreachable"] | None = Field(description="Null if none is configured")


@router.get("/health")
async def check_health() -> Health:
    """The process is alive."""
    return Health(status="ok")


@router.get("/health/ready")
def check_readiness(services: Context) -> Readiness:
    """503 if the database does not answer.

    Without Redis the service is only `degraded`: it still predicts, and accepts jobs for later.
    """
    with services.database.read() as connection:
        connection.execute(select(jobs.c.id).limit(1))
    if services.queue is None:
        return Readiness(status="ok", redis=None)
    if services.queue.is_reachable():
        return Readiness(status="ok", redis="ok")
    return Readiness(status="degraded", redis="unreachable")
