"""Requests a second and latency, as wrk measures them. The server has one core, wrk another."""

import json
import os
import re
import statistics
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import httpx
import psutil

from tests.programs import eventually

_RUNS = 3
_SCRIPT = """
wrk.method = "POST"
wrk.body = io.open("body.json"):read("*a")
function done(summary, latency)
  print("p50=" .. latency:percentile(50) .. " p99=" .. latency:percentile(99))
end
"""


class Target(NamedTuple):
    name: str
    url: str
    body: object
    pid: int


class Load(NamedTuple):
    requests_per_s: float
    median_ms: float
    p99_ms: float


def compare(
    targets: list[Target], headers: dict[str, str], connections: int, seconds: int, folder: Path
) -> list[Load]:
    """The median of three runs for each. They take turns, since a shared machine's speed drifts."""
    for target in targets:
        eventually(
            lambda own=target: httpx.post(own.url, json=own.body, headers=headers).is_success,
            ignoring=httpx.TransportError,
        )
    runs = [
        [_run(target, headers, connections, seconds, folder) for target in targets]
        for _ in range(_RUNS)
    ]
    return [
        Load(*map(statistics.median, zip(*own, strict=True))) for own in zip(*runs, strict=True)
    ]


def _run(
    target: Target, headers: dict[str, str], connections: int, seconds: int, folder: Path
) -> Load:
    (folder / "body.json").write_text(json.dumps(target.body))
    (folder / "post.lua").write_text(_SCRIPT)
    *_, server_core, client_core = sorted(os.sched_getaffinity(0))
    command = ["taskset", "-c", str(client_core), "wrk", "-t1", f"-c{connections}", f"-d{seconds}s"]
    for name, value in (headers | {"Content-Type": "application/json"}).items():
        command += ["-H", f"{name}: {value}"]
    with _pinned(target.pid, server_core):
        report = subprocess.check_output(
            [*command, "-s", "post.lua", target.url], cwd=folder
        ).decode()
    assert "Non-2xx" not in report, report
    [(rate, median, p99)] = re.findall(
        r"Requests/sec: +(\S+).*p50=(\S+) p99=(\S+)", report, re.DOTALL
    )
    return Load(float(rate), float(median) / 1000, float(p99) / 1000)


@contextmanager
def _pinned(pid: int, core: int) -> Iterator[None]:
    def allow(cores: set[int]) -> None:
        for thread in psutil.Process(pid).threads():
            with suppress(ProcessLookupError):
                os.sched_setaffinity(thread.id, cores)

    allow({core})
    try:
        yield
    finally:
        allow(os.sched_getaffinity(0))
