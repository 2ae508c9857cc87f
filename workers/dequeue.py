"""The two ways in which a worker learns of a job: by asking SQL, or by waiting on Redis."""

import logging
import math
import time
from contextlib import suppress

from redis import RedisError
from rq import Queue, SimpleWorker
from rq.exceptions import StopRequested
from rq.job import Job

from epochal.app.database.connection import OUTAGES
from epochal.app.jobs import transitions
from epochal.app.jobs.queue import SERIALIZER, JobQueue
from epochal.workers.runner import Runner

log = logging.getLogger(__name__)

POLL_SECONDS = 0.05
ALERT_POLL_SECONDS, ALERT_SECONDS = 0.01, 10
RETRY_SECONDS = 5


def poll_sql(runner: Runner, seconds: float = math.inf) -> None:
    started = last_busy = time.monotonic()
    while runner.takes_jobs and time.monotonic() - started < seconds:
        job_id = None
        # The reconciler's thread logs an outage.
        with suppress(*OUTAGES), runner.database.read() as connection:
            job_id = transitions.oldest_claimable(connection, runner.worker)
        if job_id:
            runner.run(job_id)
            last_busy = time.monotonic()
        runner.rest()
        # Jobs come in bursts, and looking often is too costly to keep up all day.
        is_alert = time.monotonic() - last_busy < ALERT_SECONDS
        time.sleep(ALERT_POLL_SECONDS if is_alert else POLL_SECONDS)


def listen_to_redis(runner: Runner, queue: JobQueue) -> None:
    """RQ's worker gives up on most errors. Jobs then come from SQL until a new one is tried."""
    logged = None
    while runner.takes_jobs:
        if not (cause := queue.why_unusable()):
            try:
                _RqWorker(runner, queue).work(logging_level="WARNING")
            except RedisError as error:
                cause = f"Redis failed: {error}"
        if cause and cause != logged:
            log.warning("taking jobs from the database. %s", cause)
        logged = cause
        poll_sql(runner, RETRY_SECONDS)


class _RqWorker(SimpleWorker):
    """Runs jobs in this process, which keeps compiled code and the CUDA context between them."""

    max_connection_wait_time = 1

    def __init__(self, runner: Runner, queue: JobQueue) -> None:
        self._runner = runner
        queues = queue.for_devices(runner.worker.accepts)
        super().__init__(queues, connection=queue.redis, serializer=SERIALIZER)

    def execute_job(self, job: Job, queue: Queue) -> None:
        # The message has done its work. RQ is left nothing to time out, retry or call abandoned.
        queue.intermediate_queue.remove(job.id)
        job.delete()
        self._runner.run(job.id)

    @property
    def dequeue_timeout(self) -> int:
        """How long one wait for a message lasts, and so how soon a stop is noticed."""
        return 1

    def heartbeat(self, *args: object, **kwargs: object) -> None:
        """RQ calls this around every wait, which makes it the place to leave its loop."""
        self._runner.rest()
        if not self._runner.takes_jobs:
            raise StopRequested
        try:
            super().heartbeat()
        except RedisError as error:  # RQ would try to connect for ever
            raise StopRequested from error

    def request_stop(self, signum: object, frame: object) -> None:
        self._runner.stopping.set()

    # RQ's command channel is of no use here, and closing it can hang the process.
    def subscribe(self) -> None:
        pass

    def unsubscribe(self) -> None:
        pass
