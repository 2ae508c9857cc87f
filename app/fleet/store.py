"""Each worker keeps a row fresh for as long as it lives."""

from collections import Counter
from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field
from sqlalchemy import Connection, delete, insert, select, update

from epochal.app.database.connection import Now
from epochal.app.database.pages import Page, PageRequest, read_page
from epochal.app.database.schema import jobs, workers

WorkerDevice = Literal["cpu", "cuda"]

# The values of a job's `device` that each kind of worker takes, the scarcest first.
ACCEPTS: dict[WorkerDevice, tuple[str, ...]] = {
    "cpu": ("auto", "cpu"),
    "cuda": ("cuda", "auto", "cpu"),
}


class Worker(BaseModel):
    id: str
    host: str
    pid: int
    device: WorkerDevice
    gpu: str | None = Field(description="The name of its GPU")
    threads: int

    @property
    def accepts(self) -> tuple[str, ...]:
        return ACCEPTS[self.device]


class WorkerView(Worker):
    job: str | None = Field(description="The id of the job that it is running")
    started_at: datetime


def announce(connection: Connection, worker: Worker, seconds: float) -> None:
    """Count the worker as alive for so many seconds more."""
    expiry = {"expires_at": Now() + seconds}
    if not connection.execute(
        update(workers).where(workers.c.id == worker.id).values(expiry)
    ).rowcount:
        connection.execute(delete(workers).where(workers.c.expires_at < Now()))
        connection.execute(
            insert(workers).values(started_at=Now(), **worker.model_dump(), **expiry)
        )


def withdraw(connection: Connection, worker: Worker) -> None:
    connection.execute(delete(workers).where(workers.c.id == worker.id))


def page(connection: Connection, request: PageRequest) -> Page[WorkerView]:
    job = (
        select(jobs.c.id)
        .where(jobs.c.status == "running", jobs.c.worker_id == workers.c.id)
        .order_by(jobs.c.started_at.desc())
        .limit(1)
    )
    query = select(workers, job.label("job")).where(workers.c.expires_at > Now())
    return read_page(connection, query, request, WorkerView.model_validate)


def count_alive(connection: Connection) -> Counter[WorkerDevice]:
    return Counter(connection.scalars(select(workers.c.device).where(workers.c.expires_at > Now())))


def accepted_devices(connection: Connection) -> set[str]:
    """The values of a job's `device` that some live worker takes."""
    return {accepted for device in count_alive(connection) for accepted in ACCEPTS[device]}
