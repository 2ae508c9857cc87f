"""The time and memory that some work takes, in this process and all that it has started."""

import gc
import threading
import time
from contextlib import suppress
from typing import NamedTuple

import psutil

from benchmarks.wide.case import Work

_MOST_RUNS, _ENOUGH_SECONDS = 3, 0.6
_SAMPLE_SECONDS = 0.025


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int
    """Above the start. Memory that a process had freed and uses again does not show."""


def measure(work: Work) -> Cost:
    """The quickest of up to three runs, and the highest peak."""
    gc.collect()
    sizes, finished = [_resident_bytes()], threading.Event()

    def watch() -> None:
        while not finished.wait(_SAMPLE_SECONDS):
            sizes.append(_resident_bytes())

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    times: list[float] = []
    try:
        while len(times) < _MOST_RUNS and sum(times) < _ENOUGH_SECONDS:
            started = time.perf_counter()
            work()
            times.append(time.perf_counter() - started)
    finally:
        finished.set()
        watcher.join()
    return Cost(min(times), max(*sizes, _resident_bytes()) - sizes[0])


def _resident_bytes() -> int:
    own, total = psutil.Process(), 0
    for process in [own, *own.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            total += process.memory_info().rss
    return total
