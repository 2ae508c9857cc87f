"""A worker process, from its start to its stop."""

import logging
import os
import socket
import sys
from contextlib import suppress
from typing import Literal

from epochal.app.background import StopFlag, repeating
from epochal.app.collector import spare_the_collector
from epochal.app.database.connection import OUTAGES
from epochal.app.database.startup import open_database
from epochal.app.datasets import store as datasets
from epochal.app.fleet import store as fleet
from epochal.app.fleet.store import Worker
from epochal.app.ids import new_id
from epochal.app.jobs.queue import JobQueue
from epochal.app.jobs.reconciler import PERIOD_SECONDS, reconciling
from epochal.app.memory.budget import WorkerBudget
from epochal.app.memory.ledger import Ledger
from epochal.app.memory.system import giving_back_free_memory, volunteer_to_be_killed
from epochal.app.settings import Settings
from epochal.app.sweeps.advancing import advance_sweeps
from epochal.workers.dequeue import listen_to_redis, poll_sql
from epochal.workers.gpus import own_gpu
from epochal.workers.runner import Runner
from gpu_engine import select_backend, usable_cores

log = logging.getLogger(__name__)


def work(
    settings: Settings,
    device: Literal["auto", "cpu", "cuda"],
    threads: int | None,
    stopping: StopFlag,
    ledger: Ledger | None,
) -> None:
    """Run jobs until `stopping` is set. Raises `GpuLost` if only a new process can go on.

    With a `ledger`, it shares the memory of the `epochal serve` that started it.
    """
    memory = WorkerBudget(ledger) if ledger else WorkerBudget.alone(settings)
    volunteer_to_be_killed(500)
    with own_gpu(device) as gpu:
        worker = Worker(
            id=new_id("worker"),
            host=socket.gethostname(),
            pid=os.getpid(),
            device="cuda" if gpu else "cpu",
            gpu=gpu.name if gpu else None,
            threads=threads or usable_cores(),
        )
        database = open_database(settings, upgrade=False)
        runner = Runner(settings, database, worker, gpu, stopping, memory)
        _take_jobs(runner)
    if runner.gpu_fault:
        raise runner.gpu_fault
    if runner.is_stuck:
        if stopping.is_set:
            os._exit(0)  # an ordinary exit would wait for the training thread
        log.warning("restarting, to be rid of a job that is no longer this worker's")
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])


def _take_jobs(runner: Runner) -> None:
    settings, database, worker = runner.settings, runner.database, runner.worker

    def announce() -> None:
        with database.write(durable=False) as connection:
            fleet.announce(connection, worker, settings.lease_seconds)

    select_backend("cpu")  # loads the compiler now, so that the first job need not wait for it
    spare_the_collector()
    announce()
    log.info("%s is ready on %s, with %s", worker.id, worker.gpu or "the CPU", database)
    url = settings.redis_url
    with (
        repeating("announce the worker", announce, settings.lease_seconds / 4),
        reconciling(database, runner.queue),
        giving_back_free_memory(datasets.forget_unused),
        repeating("advance sweeps", lambda: advance_sweeps(database, settings), PERIOD_SECONDS),
    ):
        if url:
            listen_to_redis(runner, JobQueue(url))  # its own client: RQ changes the timeouts
        else:
            poll_sql(runner)
    with suppress(*OUTAGES), database.write() as connection:  # the row expires by itself, too
        fleet.withdraw(connection, worker)
    database.close()
