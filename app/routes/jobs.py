import asyncio
import time
from collections.abc import AsyncIterator, Callable
from typing import Annotated

import orjson
from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.sse import EventSourceResponse, ServerSentEvent
from sqlalchemy import Connection

from epochal.app.database import schema
from epochal.app.database.disk import deleting
from epochal.app.database.pages import Page
from epochal.app.http.context import Context, Services
from epochal.app.http.openapi import json_content, request_body
from epochal.app.http.requests import Body, json_body
from epochal.app.jobs import curve, folds, inline_data, routing, store, submission, transitions
from epochal.app.jobs.curve import Curve
from epochal.app.jobs.store import JobFilter, JobView
from epochal.app.status import UNFINISHED, Status
from epochal.kinds import kind_of_job
from epochal.problems import Problem
from epochal.spec.job import JobSpec

router = APIRouter(tags=["jobs"])

MAX_WAIT_SECONDS = 3600
QUICK_POLL_SECONDS, SLOW_POLL_SECONDS = 0.03, 0.25
EVENT_POLL_SECONDS = 0.2
DEFAULT_MAX_POINTS = 2000
FOLDS_OFFERED_AT_ONCE = 4  # the reconciler offers the rest within a second

Wait = Annotated[float, Query(ge=0, le=MAX_WAIT_SECONDS, description="Seconds to wait for the end")]
IdempotencyKey = Annotated[
    str | None, Header(description="A repeat with the same key returns what the first one made")
]

_XOR = [{"input": [a, b], "output": [a ^ b]} for a in (0, 1) for b in (0, 1)]
JOB_BODY = json_content(
    JobSpec,
    shortest={"dataset": "ID FROM POST /datasets", "target": "species"},
    folds={"dataset": "ID FROM POST /datasets", "target": "species", "folds": 5},
    brainjs={"data": _XOR, "brainjs": {"hiddenLayers": [4]}},
    inline={
        "name": "xor",
        "data": _XOR,
        "network": {
            "layers": [{"type": "dense", "units": 8, "activation": "tanh"}, {"type": "dense"}]
        },
        "training": {
            "optimizer": {"type": "adam", "learning_rate": 0.05},
            "loss": "mse",
            "epochs": 500,
            "validation": 0,
        },
    },
)


@router.post("/jobs", status_code=202, openapi_extra=request_body(JOB_BODY))
async def submit_job(
    request: Request, response: Response, services: Context, idempotency_key: IdempotencyKey = None
) -> JobView:
    """Queue a training job. Whatever can be known to fail is refused at once, with a 422."""
    async with json_body(request) as body:
        job = await services.compute(request, _submit, services, body, idempotency_key)
    response.headers["Location"] = f"/jobs/{job.id}"
    return job


@router.get("/jobs")
async def list_jobs(page: Annotated[JobFilter, Query()], services: Context) -> Page[JobView]:
    """Jobs, newest first."""

    def read(connection: Connection) -> Page[JobView]:
        found = store.page(connection, page)
        services.obstacles.explain(connection, found.items)
        return found

    return await services.read(read)


@router.get("/jobs/{id}")
async def get_job(id: str, request: Request, services: Context, wait: Wait = 0) -> JobView:
    """The job's status, progress and, once it has ended, its metrics or error."""
    await wait_for_end(id, store.seconds_left, wait, request, services)
    return await services.read(_explained, services, id)


async def wait_for_end(
    id: str,
    seconds_left: Callable[[Connection, str], float | None],
    wait: float,
    request: Request,
    services: Services,
) -> None:
    deadline = time.monotonic() + wait
    while (allowed := deadline - time.monotonic()) > 0:
        left = await services.read(seconds_left, id)
        if left is None or services.stopping.is_set or await request.is_disconnected():
            break
        # Each poll takes CPU time from the workers, so poll often only near the end.
        await asyncio.sleep(min(allowed, SLOW_POLL_SECONDS if left > 0.5 else QUICK_POLL_SECONDS))


async def _existing_job(id: str, services: Context) -> str:
    await services.read(store.status, id)
    return id


ExistingJob = Annotated[str, Depends(_existing_job)]


@router.get("/jobs/{id}/curve", response_model=Curve)
async def get_curve(
    id: str,
    services: Context,
    max_points: Annotated[int, Query(ge=2)] = DEFAULT_MAX_POINTS,
) -> Response:
    """The training and validation loss of each epoch so far, evenly thinned above `max_points`."""
    spec = JobSpec.model_validate((await services.read(store.get, id)).spec)
    periods = kind_of_job(spec).curve_periods(spec)
    plain = await services.read(curve.read_plain, id, max_points=max_points, periods=periods)
    return Response(orjson.dumps(plain), media_type="application/json")


@router.get("/jobs/{id}/events", response_class=EventSourceResponse)
async def follow_job(
    job_id: ExistingJob,
    services: Context,
    last_event_id: Annotated[int, Header(ge=0, lt=2**63)] = 0,
) -> AsyncIterator[ServerSentEvent]:
    """Server-sent events: `point` for an epoch, and `status` with the job whenever it changes.

    The stream closes when the job has ended.
    """
    sent_job, sent_epoch = None, last_event_id
    while not services.stopping.is_set:
        try:
            job = await services.read(_explained, services, job_id)
        except Problem:  # cancelled and deleted since the last poll
            return
        # Read after the job, so that a job that has ended has all its points.
        news = await services.read(
            curve.read, job_id, max_points=DEFAULT_MAX_POINTS, after_epoch=sent_epoch
        )
        for point in news.points:
            yield ServerSentEvent(event="point", id=str(point.epoch), data=point)
            sent_epoch = point.epoch
        if job != sent_job:
            yield ServerSentEvent(event="status", data=job)
            sent_job = job
        if job.status not in UNFINISHED:
            return
        await asyncio.sleep(EVENT_POLL_SECONDS)


@router.post("/jobs/{id}/cancel")
def cancel_job(id: str, services: Context) -> JobView:
    """Stop the job. It keeps its curve and publishes no model. One that has ended is unchanged.

    A job and its folds are cancelled together, whichever is named.
    """
    with services.database.write() as connection:
        transitions.cancel(connection, store.get(connection, id).parent_id or id)
        return store.get(connection, id)


@router.delete("/jobs/{id}", status_code=204)
def delete_job(id: str, services: Context) -> None:
    """Delete a job that has ended, with its curve and folds. Its model stays.

    So does its dataset, unless that was made of `data` and no other job has used it.
    """
    with deleting(services.database) as connection:
        dataset_id = inline_data.dataset_of(connection, schema.jobs, id)
        store.remove(connection, id)
        inline_data.remove_if_orphaned(connection, dataset_id)


def _explained(connection: Connection, services: Services, job_id: str) -> JobView:
    job = store.get(connection, job_id)
    services.obstacles.explain(connection, [job])
    return job


def _submit(services: Services, body: Body, idempotency_key: str | None) -> JobView:
    spec = body.parse(JobSpec, services.settings)
    job_id = submission.submit(services.database, spec, services.settings, idempotency_key)
    with services.database.read() as connection:
        job = _explained(connection, services, job_id)
        device = routing.needed_device(connection, job_id)
        ready = [job_id] if job.status is Status.QUEUED else []
        if spec.folds:
            ready = folds.first_ids(connection, job_id, FOLDS_OFFERED_AT_ONCE)
    if services.queue and not services.obstacles.redis_fails:
        services.queue.offer(ready, device)
    return job
