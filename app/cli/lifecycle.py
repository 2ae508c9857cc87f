"""How a long-running process starts and stops."""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pydantic import ValidationError

from epochal.app.background import StopFlag
from epochal.app.cli.logs import start_logging
from epochal.app.collector import collect_less_often
from epochal.app.memory.system import tune_allocators
from epochal.app.settings import CannotStart, Settings
from epochal.limits import ENV_PREFIX

# How long a worker has to hand its job back. After that, the job waits for its lease to end.
STOP_GRACE_SECONDS = 5


@contextmanager
def service_process(data_dir: Path | None) -> Iterator[tuple[Settings, StopFlag]]:
    """Set up logging, and yield the settings and a flag that SIGTERM or Ctrl-C sets."""
    tune_allocators()
    collect_less_often()
    stopping = StopFlag()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stopping.set)
    with configured(data_dir) as settings:
        start_logging(settings)
        yield settings, stopping


@contextmanager
def configured(data_dir: Path | None) -> Iterator[Settings]:
    """Yield the settings. What the operator has to put right ends the process with one line."""
    try:
        yield _read_settings(data_dir)
    except CannotStart as error:
        sys.exit(f"epochal: {error}")


def stop_with_parent(stopping: StopFlag) -> None:
    """The supervisor holds our standard input open, so it closes however the supervisor dies."""

    def watch() -> None:
        os.read(sys.stdin.fileno(), 1)
        stopping.set()
        time.sleep(STOP_GRACE_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, name="watch the supervisor", daemon=True).start()


def _read_settings(data_dir: Path | None) -> Settings:
    try:
        return Settings() if data_dir is None else Settings(data_dir=data_dir)
    except ValidationError as error:
        first = error.errors()[0]  # its input may be a secret, and is not shown
        variable = "".join(f"{ENV_PREFIX}{str(name).upper()}: " for name in first["loc"][:1])
        raise CannotStart(variable + first["msg"].removeprefix("Value error, ")) from None
