"""Announcements of jobs that have ended. Each stays here until the webhook has accepted it."""

from datetime import UTC, datetime
from typing import NamedTuple

from pydantic_core import to_json
from sqlalchemy import Connection, delete, exists, insert, select, update

from epochal.app.database.connection import Database, Now
from epochal.app.database.schema import jobs, model_names, models, outbox
from epochal.app.ids import new_id

LONGEST_PAUSE_SECONDS = 600
# A process without an address leaves this long for another that has one.
UNWANTED_AFTER_SECONDS = 60


class Message(NamedTuple):
    id: str
    body: bytes
    attempts: int  # with the one that is being made


def add(connection: Connection, job_id: str) -> None:
    """Call it in the transaction that ends the job. A fold is announced through its parent."""
    found = jobs.outerjoin(models, models.c.id == jobs.c.model_id).outerjoin(
        model_names, model_names.c.serving_id == models.c.id
    )
    query = select(jobs, models.c.version, model_names.c.serving_id).select_from(found)
    job = connection.execute(query.where(jobs.c.id == job_id)).mappings().one()
    if job["parent_id"] is not None:
        return
    shown = ("id", "status", "model_id", "version", "metrics", "error", "warnings", "sweep_id")
    data = {name: job[name] for name in shown}
    data |= {name: job["spec"].get(name) for name in ("name", "metadata")}
    event = {
        "type": f"job.{job['status']}",
        "timestamp": datetime.fromtimestamp(job["finished_at"], UTC),
        "data": data | {"serving": job["serving_id"] is not None},
    }
    row = {"id": new_id("message"), "body": to_json(event), "attempts": 0}
    connection.execute(insert(outbox).values(**row, due_at=Now(), created_at=Now()))


def claim(database: Database, most: int, seconds: float) -> list[Message]:
    """Messages that are due. They fall due again after `seconds`, should this process die."""
    is_due = outbox.c.due_at <= Now()
    with database.read() as connection:
        due = select(outbox.c.id).where(is_due).order_by(outbox.c.due_at).limit(most)
        if not (ids := connection.scalars(due).all()):
            return []
    with database.write(durable=False) as connection:
        claimed = connection.execute(
            update(outbox)
            .where(outbox.c.id.in_(ids), is_due)
            .values(attempts=outbox.c.attempts + 1, due_at=Now() + seconds)
            .returning(outbox.c.id, outbox.c.body, outbox.c.attempts)
        )
        return sorted(Message(*row) for row in claimed)


def remove(connection: Connection, message: Message) -> None:
    connection.execute(delete(outbox).where(outbox.c.id == message.id))


def retry_later(connection: Connection, message: Message) -> None:
    pause = min(2 ** (message.attempts - 1), LONGEST_PAUSE_SECONDS)
    connection.execute(update(outbox).where(outbox.c.id == message.id).values(due_at=Now() + pause))


def discard_unwanted(database: Database) -> None:
    """For a service without a webhook. What an earlier start has tried to send is kept."""
    is_unwanted = (outbox.c.attempts == 0) & (outbox.c.due_at < Now() - UNWANTED_AFTER_SECONDS)
    with database.read() as connection:
        if not connection.scalar(select(exists().where(is_unwanted))):
            return
    with database.write(durable=False) as connection:
        connection.execute(delete(outbox).where(is_unwanted))
