"""Jobs and workers as the database has them, so every API process reports the same."""

from prometheus_client import CollectorRegistry, Gauge
from sqlalchemy import Connection, func, select

from epochal.app.database.connection import Now
from epochal.app.database.schema import jobs, outbox
from epochal.app.fleet.store import ACCEPTS, count_alive
from epochal.app.status import Status


def read(connection: Connection) -> CollectorRegistry:
    registry = CollectorRegistry()

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"epochal_{name}", meaning, labels, registry=registry)

    by_status = select(jobs.c.status, func.count()).group_by(jobs.c.status)
    counts = dict(connection.execute(by_status).all())
    stored = gauge("jobs", "Stored jobs", "status")
    for status in Status:
        stored.labels(status.value).set(counts.get(status, 0))

    gauge("queue_depth", "Jobs that wait for a worker").set(counts.get(Status.QUEUED, 0))
    oldest = select(Now() - func.min(jobs.c.created_at)).where(jobs.c.status == Status.QUEUED)
    gauge("queue_oldest_seconds", "Time since the oldest queued job was submitted").set(
        connection.scalar(oldest) or 0
    )

    unaccepted = select(func.count()).where(outbox.c.attempts > 0)
    gauge("webhook_backlog", "Announcements that were sent, and not yet accepted").set(
        connection.scalar(unaccepted) or 0
    )

    by_device = count_alive(connection)
    alive = gauge("workers", "Live workers", "device")
    for device in ACCEPTS:
        alive.labels(device).set(by_device[device])
    return registry
