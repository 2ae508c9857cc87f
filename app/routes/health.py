from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel, Field

from epochal.app.http.context import Context
from epochal.app.jobs.obstacles import missing_workers
from epochal.problems import Notice

router = APIRouter(tags=["operations"])


class Health(BaseModel):
    status: Literal["ok", "degraded"]


class Readiness(Health):
    redis: Literal["ok", "unreachable"] | None = Field(description="Null if none is configured")
    warnings: list[Notice]


@router.get("/health")
async def check_health() -> Health:
    """The process is alive."""
    return Health(status="ok")


@router.get("/health/ready")
def check_readiness(services: Context) -> Readiness:
    """503 if the database does not answer.

    While it still predicts, but jobs are held up, it is `degraded`, and `warnings` say why.
    """
    with services.database.read() as connection:
        warnings = missing_workers(connection)
    warnings += services.obstacles.find_faults()
    redis_fails = services.obstacles.redis_fails
    return Readiness(
        status="degraded" if warnings else "ok",
        redis=None if services.queue is None else "unreachable" if redis_fails else "ok",
        warnings=warnings,
    )
