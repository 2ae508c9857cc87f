"""Storing a job's model, however long the database takes to accept it."""

import logging
from typing import NamedTuple

from sqlalchemy import Connection

from epochal.app.database import blobs
from epochal.app.database.connection import OUTAGES, Database
from epochal.app.jobs import checkpoints, plans, transitions
from epochal.app.models import promotion
from epochal.app.models import store as models
from epochal.problems import Notice, Problem
from epochal.training.fitting import Fitted
from epochal.workers.reporter import RETRY_SECONDS, Reporter

log = logging.getLogger(__name__)


class Trained(NamedTuple):
    fitted: Fitted
    document: bytes
    name: str | None
    verdict: promotion.Verdict


def publish(database: Database, reporter: Reporter, trained: Trained) -> None:
    """An outage is waited out. A database that takes small writes but never the model is full."""
    lease = reporter.lease
    refusals = 0

    def store_or_count_refusal() -> None:
        nonlocal refusals
        try:
            _store(database, reporter, trained)
        except OUTAGES as error:
            with reporter.transaction() as connection:  # in an outage this fails too
                if refusals:
                    checkpoints.clear(connection, lease.job_id)  # to make room
            refusals += 1
            if refusals * RETRY_SECONDS <= lease.seconds:
                raise
            detail = (
                f"The database refused to store the model, of {len(trained.document):,} bytes. "
                "The usual cause is a full disk: make room, and post the job's `spec` again."
            )
            raise Problem("storage_full", detail) from error

    reporter.retry_on_outage(store_or_count_refusal)


def publish_fold(reporter: Reporter, fitted: Fitted) -> None:
    """A fold leaves its metrics. It has no model, and so no more use for its plan."""

    def write() -> None:
        with reporter.transaction(durable=True) as connection:
            _succeed(connection, reporter, fitted, None, [])
            plans.remove(connection, reporter.lease.job_id)

    reporter.retry_on_outage(write)


def _store(database: Database, reporter: Reporter, trained: Trained) -> None:
    lease, fitted = reporter.lease, trained.fitted
    summary = fitted.model.describe()
    with (
        blobs.staged(database, trained.document, lease.job_id, reporter.transaction) as blob_id,
        # One transaction: there is a model exactly if the job succeeded.
        reporter.transaction(durable=True) as connection,
    ):
        model = models.add(connection, summary, blob_id, job_id=lease.job_id)
        not_serving = promotion.publish(connection, model.id, trained.name, trained.verdict)
        _succeed(connection, reporter, fitted, model.id, not_serving)
    log.info("%s: succeeded with %s", lease.job_id, model.id)


def _succeed(
    connection: Connection,
    reporter: Reporter,
    fitted: Fitted,
    model_id: str | None,
    warnings: list[Notice],
) -> None:
    transitions.succeed(
        connection,
        reporter.lease,
        model_id=model_id,
        metrics=fitted.metrics,
        stop_reason=fitted.stop_reason,
        warnings=list(dict.fromkeys([*reporter.warnings, *fitted.warnings, *warnings])),
    )
