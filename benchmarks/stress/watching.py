"""Measures a service from another process, so that the traffic's own work delays no reading."""

import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection
from multiprocessing.synchronize import Event

import psutil

_PERIOD_SECONDS = 0.05


@dataclass
class Readings:
    health_seconds: list[float] = field(default_factory=list)
    peak_bytes: int = 0


def memory_of_tree(pid: int) -> int:
    """Each process's own memory, and the libraries that they share once."""
    parent, found = psutil.Process(pid), []
    for process in (parent, *parent.children(recursive=True)):
        with suppress(psutil.Error):
            found.append(process.memory_info())
    shared = [getattr(each, "shared", 0) for each in found]
    return sum(each.rss for each in found) - sum(shared) + max(shared)


def watch(pid: int, port: int, done: Event) -> Readings:
    readings, connection = Readings(), HTTPConnection("127.0.0.1", port, timeout=60)
    while not done.wait(_PERIOD_SECONDS):
        started = time.perf_counter()
        connection.request("GET", "/health")
        connection.getresponse().read()
        readings.health_seconds.append(time.perf_counter() - started)
        readings.peak_bytes = max(readings.peak_bytes, memory_of_tree(pid))
    return readings
