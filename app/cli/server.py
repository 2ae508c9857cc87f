"""`epochal serve`: the API, the reconciler and the supervised workers."""

import logging
import sys
import tempfile
from pathlib import Path
from types import FrameType

import uvicorn

from epochal.app.api import create_app, with_front
from epochal.app.background import StopFlag
from epochal.app.cli.supervisor import supervised_workers
from epochal.app.collector import spare_the_collector
from epochal.app.database.space import tidying
from epochal.app.database.startup import open_database
from epochal.app.datasets import store as datasets
from epochal.app.http.access import is_loopback
from epochal.app.jobs.queue import JobQueue
from epochal.app.jobs.reconciler import reconciling
from epochal.app.jobs.webhook import announcing
from epochal.app.memory.budget import ApiBudget
from epochal.app.memory.system import giving_back_free_memory
from epochal.app.settings import CannotStart, Settings

log = logging.getLogger(__name__)

REQUEST_GRACE_SECONDS = 3
# While a thread computes, the event loop waits this long for the GIL after each system call.
THREAD_SWITCH_SECONDS = 0.0005


class _Server(uvicorn.Server):
    """Shares its stop signal, so that event streams and waiting requests end by themselves."""

    def __init__(self, config: uvicorn.Config, stopping: StopFlag) -> None:
        super().__init__(config)
        self._stopping = stopping

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._stopping.set()
        super().handle_exit(sig, frame)

    async def on_tick(self, counter: int) -> bool:
        # The signal may have come before uvicorn was listening for it.
        return self._stopping.is_set or await super().on_tick(counter)


def run_server(settings: Settings, host: str, port: int, workers: int, stopping: StopFlag) -> None:
    if settings.api_key is None and not is_loopback(host):
        raise CannotStart(f"set EPOCHAL_API_KEY to listen on {host}, which others may reach")
    sys.setswitchinterval(THREAD_SWITCH_SECONDS)
    memory = ApiBudget(settings, workers)
    database = open_database(settings, upgrade=True)
    log.info("Data is kept in %s", database)
    queue = JobQueue(settings.redis_url) if settings.redis_url else None
    if database.is_sqlite:  # bodies wait in temporary files, and /tmp is often in memory
        tempfile.tempdir = str(Path(str(database)).absolute().parent)
    with (
        supervised_workers(settings, workers, memory.ledger, stopping),
        giving_back_free_memory(datasets.forget_unused),
        reconciling(database, queue),
        tidying(database),
        announcing(database, settings, stopping),
    ):
        config = uvicorn.Config(
            with_front(create_app(settings, database, queue, stopping, memory)),
            host=host,
            port=port,
            ws="none",
            proxy_headers=False,  # nothing reads the caller's address
            log_config=None,
            server_header=False,
            access_log=False,
            timeout_graceful_shutdown=REQUEST_GRACE_SECONDS,
        )
        spare_the_collector()
        _Server(config, stopping).run()
    database.close()
