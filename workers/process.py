"""A worker process, from its start to its stop."""

import logging
import os
import socket
from typing import Literal

from app.background import StopFlag, repeating
from app.database.startup import open_database
from app.fleet import store as fleet
from app.fleet.store import Worker
from app.ids import new_id
from app.jobs.queue import JobQueue
from app.jobs.reconciler import reconciling
from app.settings import CannotStart, Settings
from gpu_engine import find_gpu, usable_cores
from workers.runner import Runner
from workers.waking import listen_to_redis, poll_sql

log = logging.getLogger(__name__)


def describe_worker(device: Literal["auto", "cpu", "cuda"], threads: int | None) -> Worker:
    gpu = None if device == "cpu" else find_gpu()
    if device == "cuda" and gpu is None:
        raise CannotStart("--device cuda needs an NVIDIA GPU, its driver and the `cuda` extra")
    return Worker(
        id=new_id("worker"),
        host=socket.gethostname(),
        pid=os.getpid(),
        device="cpu" if gpu is None else "cuda",
        gpu=gpu,
        threads=threads or usable_cores(),
    )


def work(settings: Settings, worker: Worker, stopping: StopFlag) -> None:
    """Run jobs until `stopping` is set."""
    database = open_database(settings, upgrade=False)
    runner = Runner(settings, database, worker, stopping)

    def announce() -> None:
        with database.write() as connection:
            fleet.announce(connection, worker, settings.lease_seconds)

    announce()
    log.info("%s is ready on %s, with %s", worker.id, worker.gpu or "the CPU", database)
    url = settings.redis_url
    with (
        repeating("announce the worker", announce, settings.lease_seconds / 4),
        reconciling(database, JobQueue(url) if url else None),
    ):
        if url:
            listen_to_redis(runner, JobQueue(url))  # its own client: RQ changes the timeouts
        else:
            poll_sql(runner)
    with database.write() as connection:
        fleet.withdraw(connection, worker)
    database.close()
