"""Jobs, workers and traffic as the database has them, so every API process reports the same."""

from prometheus_client import CollectorRegistry, Gauge
from sqlalchemy import Connection, func, select

from epochal.app.database.connection import Now
from epochal.app.database.schema import jobs, outbox
from epochal.app.fleet.store import ACCEPTS, count_alive
from epochal.app.status import Status
from epochal.app.traffic.store import recent_drifts

MOST_COLUMNS_OF_A_MODEL = 50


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

    asked = gauge("traffic_rows", "Rows that a model has answered in the last day", "model")
    drifted = gauge("drifted_columns", "Columns that have drifted in those rows", "model")
    score = gauge("drift_score", "Of the columns that differ most", "model", "column")
    for model, drift in recent_drifts(connection):
        asked.labels(model).set(drift.rows)
        drifted.labels(model).set(sum(column.drifted for column in drift.columns))
        for column in drift.columns[:MOST_COLUMNS_OF_A_MODEL]:
            score.labels(model, column.column).set(column.score)
    return registry
