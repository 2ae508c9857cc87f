from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from sqlalchemy import Connection, insert

from epochal.app.database.connection import Now
from epochal.app.database.disk import deleting
from epochal.app.database.pages import Page
from epochal.app.database.schema import sweeps
from epochal.app.http.context import Context, Services
from epochal.app.http.openapi import json_content, request_body
from epochal.app.http.requests import Body, json_body
from epochal.app.ids import new_id
from epochal.app.jobs import inline_data, submission
from epochal.app.routes.jobs import IdempotencyKey, Wait, wait_for_end
from epochal.app.status import Status
from epochal.app.sweeps import store
from epochal.app.sweeps.planning import plan_sweep
from epochal.app.sweeps.spec import SweepRequest
from epochal.app.sweeps.store import SweepFilter, SweepSummary, SweepView
from epochal.planning.plan import Plan

router = APIRouter(tags=["sweeps"])

SWEEP_BODY = json_content(
    SweepRequest,
    choices_and_a_range={
        "job": {"name": "penguins", "dataset": "ID FROM POST /datasets", "target": "species"},
        "space": {
            "training.batch_size": [16, 32],
            "training.optimizer.learning_rate": {"low": 0.0003, "high": 0.03, "log": True},
        },
        "trials": 10,
    },
)


@router.post("/sweeps", status_code=202, openapi_extra=request_body(SWEEP_BODY))
async def submit_sweep(
    request: Request, response: Response, services: Context, idempotency_key: IdempotencyKey = None
) -> SweepView:
    """Search a job's fields for its best model. Each trial is an ordinary job."""
    async with json_body(request) as body:
        sweep = await services.compute(request, _submit, services, body, idempotency_key)
    response.headers["Location"] = f"/sweeps/{sweep.id}"
    return sweep


@router.get("/sweeps")
async def list_sweeps(
    page: Annotated[SweepFilter, Query()], services: Context
) -> Page[SweepSummary]:
    """Sweeps without their trials, newest first."""
    return await services.read(store.page, page)


@router.get("/sweeps/{id}")
async def get_sweep(id: str, request: Request, services: Context, wait: Wait = 0) -> SweepView:
    """The sweep's trials, and the best model so far."""
    await wait_for_end(id, store.seconds_left, wait, request, services)
    return await services.read(store.get, id)


@router.post("/sweeps/{id}/cancel")
def cancel_sweep(id: str, services: Context) -> SweepView:
    """Stop the sweep and its trials in flight. The best model so far stays, and gets no name."""
    with services.database.write() as connection:
        store.stop(connection, id)
        return store.get(connection, id)


@router.delete("/sweeps/{id}", status_code=204)
def delete_sweep(id: str, services: Context) -> None:
    """Delete a sweep that has ended, with its trials' jobs. Their models stay."""
    with deleting(services.database) as connection:
        dataset_id = inline_data.dataset_of(connection, sweeps, id)
        store.remove(connection, id)
        inline_data.remove_if_orphaned(connection, dataset_id)


def _submit(services: Services, body: Body, idempotency_key: str | None) -> SweepView:
    request = body.parse(SweepRequest, services.settings)
    identity = submission.identify(request, idempotency_key)

    def row_of(plan: Plan) -> submission.Add:
        spec, warnings = plan_sweep(request, plan)
        row = insert(sweeps).values(
            spec=spec, warnings=warnings, **submission.input_columns(plan.spec), **identity
        )

        def add(connection: Connection) -> str:
            sweep_id = new_id("sweep")
            connection.execute(row.values(id=sweep_id, status=Status.QUEUED, created_at=Now()))
            return sweep_id

        return add

    database = services.database
    sweep_id = submission.accept(database, request.job, services.settings, sweeps, identity, row_of)
    with database.read() as connection:
        return store.get(connection, sweep_id)
