"""The worker processes of `epochal serve`."""

import logging
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from epochal.app.background import StopFlag, repeating
from epochal.app.cli.lifecycle import STOP_GRACE_SECONDS
from epochal.app.memory.ledger import Ledger
from epochal.app.settings import Settings
from gpu_engine import usable_cores

log = logging.getLogger(__name__)

CHECK_SECONDS = 1
THREAD_VARIABLES = ("OPENBLAS_NUM_THREADS", "POLARS_MAX_THREADS")


@contextmanager
def supervised_workers(
    settings: Settings, count: int, ledger: Ledger, stopping: StopFlag
) -> Iterator[None]:
    """Keep `count` workers running until the block ends."""
    processes = [_spawn(settings, count, ledger.of_worker(slot)) for slot in range(count)]

    def replace_dead() -> None:
        for slot, process in enumerate(processes):
            if process.poll() is not None and not stopping.is_set:
                log.warning(
                    "worker %d ended with %d; replacing it", process.pid, process.returncode
                )
                process.communicate()
                processes[slot] = _spawn(settings, count, ledger.of_worker(slot))

    try:
        with repeating("replace dead workers", replace_dead, CHECK_SECONDS):
            yield
    finally:
        _stop(processes)


def _spawn(settings: Settings, count: int, ledger: Ledger) -> subprocess.Popen[bytes]:
    threads = str(max(1, usable_cores() // count))
    # Spawned, since CUDA does not survive a fork. -P keeps the current directory off the import
    # path, as it may well hold the user's own `app` or `workers`.
    command = [sys.executable, "-P", "-m", "epochal.app.cli", "worker"]
    command += ["--supervised", str(ledger.descriptor), str(ledger.entry)]
    return subprocess.Popen(
        [*command, "--threads", threads, "--data-dir", settings.data_dir],
        stdin=subprocess.PIPE,
        pass_fds=[ledger.descriptor],
        env=dict.fromkeys(THREAD_VARIABLES, threads) | dict(os.environ),
    )


def _stop(processes: list[subprocess.Popen[bytes]]) -> None:
    for process in processes:
        process.terminate()
    for process in processes:
        try:
            process.communicate(timeout=STOP_GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()
