"""The HTTP application: every feature's routes behind one gate."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import Depends, FastAPI
from starlette.types import ASGIApp

from epochal.app.background import StopFlag
from epochal.app.dashboard import routes as dashboard
from epochal.app.database.connection import Database
from epochal.app.http import errors, openapi
from epochal.app.http.access import Gate
from epochal.app.http.context import Services
from epochal.app.http.requests import check_parameters
from epochal.app.http.turns import Lane
from epochal.app.jobs.obstacles import Obstacles
from epochal.app.jobs.queue import JobQueue
from epochal.app.memory.budget import ApiBudget
from epochal.app.metrics.requests import Meter
from epochal.app.predict.cache import ModelCache
from epochal.app.predict.cache_refresh import CacheRefresh
from epochal.app.routes import (
    datasets,
    drift,
    evaluation,
    exports,
    fleet,
    health,
    jobs,
    metrics,
    models,
    open_inference,
    predict,
    pruning,
    sweeps,
)
from epochal.app.routes.fast_path import FastPath
from epochal.app.settings import Settings

FEATURES = [
    *(datasets, jobs, sweeps, models, exports, evaluation, drift),
    *(predict, open_inference, fleet, metrics, pruning),
]

DESCRIPTION = """
Train neural networks and serve them.

1. Upload a table with `POST /datasets`.
2. Name its target column in `POST /jobs`, and follow the job with `GET /jobs/{id}?wait=60`.
3. Ask the model with `POST /predict`.

If the service has a key, enter it under **Authorize**.
"""


def create_app(
    settings: Settings,
    database: Database,
    queue: JobQueue | None,
    stopping: StopFlag,
    memory: ApiBudget,
) -> FastAPI:
    cache = ModelCache(database, settings, memory.count_cache_overflow)
    obstacles = Obstacles(database, queue)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with obstacles.watching(), cache.refreshing(), cache.traffic.flushing():
            yield

    app = FastAPI(
        title="Epochal",
        version=version("epochal"),
        description=DESCRIPTION,
        docs_url=None,  # the dashboard serves it, with no request to another host
        redoc_url=None,
        responses=openapi.PROBLEM_RESPONSES,
        generate_unique_id_function=lambda route: route.name,
        lifespan=lifespan,
        # Metrics go to /metrics. Looking for OpenTelemetry would cost every prediction.
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    lanes = Lane(memory.predictions), Lane(memory.others)
    app.state.services = Services(
        settings, database, queue, cache, stopping, obstacles, memory, *lanes
    )
    for feature in FEATURES:
        app.include_router(feature.router, dependencies=[Depends(check_parameters)])
    app.include_router(health.router)
    dashboard.install(app)
    app.add_middleware(CacheRefresh, cache)
    errors.install_handlers(app)
    openapi.complete(app)
    return app


def with_front(app: FastAPI) -> ASGIApp:
    """The layers that a prediction passes. Outside FastAPI, they spare it FastAPI's own."""
    services: Services = app.state.services
    return Meter(Gate(FastPath(app, services.models, services.settings), services.settings))
