"""The HTTP application: every feature's routes behind one gate."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import Depends, FastAPI
from starlette.types import ASGIApp

from app.background import StopFlag
from app.dashboard import routes as dashboard
from app.database.connection import Database
from app.datasets import routes as datasets
from app.evaluation import routes as evaluation
from app.exports import routes as exports
from app.fleet import routes as fleet
from app.health import routes as health
from app.http import errors, openapi
from app.http.access import Gate
from app.http.context import Services
from app.http.requests import check_json_body, check_parameters
from app.jobs import routes as jobs
from app.jobs.queue import JobQueue
from app.metrics import routes as metrics
from app.metrics.requests import Meter
from app.models import routes as models
from app.open_inference import routes as open_inference
from app.predict import routes as predict
from app.predict.cache import ModelCache
from app.predict.fresh_names import FreshNames
from app.predict.shortcut import Shortcut
from app.settings import Settings
from app.sweeps import routes as sweeps

FEATURES = [
    *(datasets, jobs, sweeps, models, exports, evaluation),
    *(predict, open_inference, fleet, metrics),
]

DESCRIPTION = """
Train neural networks and serve them.

1. Upload a table with `POST /datasets`.
2. Name its target column in `POST /jobs`, and follow the job with `GET /jobs/{id}?wait=60`.
3. Ask the model with `POST /predict`.

If the service has a key, enter it under **Authorize**.
"""


def create_app(
    settings: Settings, database: Database, queue: JobQueue | None, stopping: StopFlag
) -> FastAPI:
    cache = ModelCache(database, settings)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        with cache.refreshing():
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
        # Figures go to /metrics. Looking for OpenTelemetry would cost every prediction.
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.state.services = Services(settings, database, queue, cache, stopping)
    checks = [Depends(check_parameters), Depends(check_json_body)]
    for feature in FEATURES:
        app.include_router(feature.router, dependencies=checks)
    app.include_router(health.router)
    dashboard.install(app)
    app.add_middleware(FreshNames, cache)
    errors.install_handlers(app)
    openapi.complete(app)
    return app


def with_front(app: FastAPI) -> ASGIApp:
    """The layers that a prediction passes. Outside FastAPI, they spare it FastAPI's own."""
    services: Services = app.state.services
    return Meter(Gate(Shortcut(app, services.models, services.settings), services.settings))
