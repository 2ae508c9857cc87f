"""Runs each heavy case alone, and then all of them mixed, against `epochal serve` with one worker.

Exits with 1 if a process died, a request failed other than on purpose, the memory passed the cap or
did not return, or /health was slow.
"""

import argparse
import multiprocessing
import random
import re
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.stress.traffic import Traffic
from benchmarks.stress.watching import Readings, memory_of_tree, watch
from epochal.limits import MEBIBYTE
from tests.service import Deployment

CLIENTS = 3
MOST_HEALTH_SECONDS = 0.1
MOST_BYTES_OVER_IDLE = 100 * MEBIBYTE
SETTLING_SECONDS = 15
_ON_PURPOSE = re.compile(r"20\d|413 limit_exceeded|503 busy|succeeded in attempt 1")


def mix(traffic: Traffic, seconds: float, seed: int) -> None:
    deadline = time.monotonic() + seconds

    def heavy_client(number: int) -> None:
        chance = random.Random(seed * CLIENTS + number)
        while time.monotonic() < deadline:
            chance.choice(traffic.cases)()

    with ThreadPoolExecutor(CLIENTS) as threads:
        clients = [threads.submit(heavy_client, number) for number in range(CLIENTS)]
        while not all(client.done() for client in clients):
            traffic.small_prediction()
            time.sleep(0.05)
        for client in clients:
            client.result()


def run_watched(traffic: Traffic, options: argparse.Namespace) -> Readings:
    api = traffic.api
    with multiprocessing.Manager() as manager, ProcessPoolExecutor(1) as elsewhere:
        done = manager.Event()
        watching = elsewhere.submit(watch, api.process.pid, api.base_url.port, done)
        try:
            traffic.prepare()
            for case in traffic.cases:
                started = time.monotonic()
                case()
                print(f"{case.__name__}: {time.monotonic() - started:.1f} s", file=sys.stderr)
            mix(traffic, 60 * options.minutes, options.seed)
        finally:
            done.set()
        return watching.result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=5, help="of mixed traffic")
    parser.add_argument("--mebibytes", type=int, default=2048, help="EPOCHAL_MEMORY_BYTES")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    cap = options.mebibytes * MEBIBYTE
    with (
        tempfile.TemporaryDirectory(prefix="epochal-stress-") as folder,
        Deployment(Path(folder), memory_bytes=cap) as deployment,
    ):
        traffic = Traffic(api := deployment.serve())
        traffic.warm_up()
        time.sleep(SETTLING_SECONDS)
        idle, [worker] = memory_of_tree(api.process.pid), api.items("/workers")
        readings = run_watched(traffic, options)
        traffic.delete_all()
        time.sleep(SETTLING_SECONDS)
        after = memory_of_tree(api.process.pid)
        survived = [each["pid"] for each in api.items("/workers")] == [worker["pid"]]
        on_disk = sum(file.stat().st_size for file in Path(folder).glob("epochal-data/*"))
        deployment.log.write_text("")

    print("| Case | Outcome | Times |\n|---|---|---|")
    for (case, outcome), count in sorted(traffic.outcomes.items()):
        print(f"| {case} | {outcome} | {count:,} |")
    median, p99, slowest = np.quantile(readings.health_seconds, [0.5, 0.99, 1]) * 1000
    checks = {
        "no process died": survived,
        "no other failure": all(_ON_PURPOSE.fullmatch(outcome) for _, outcome in traffic.outcomes),
        f"peak memory {readings.peak_bytes // MEBIBYTE:,} MiB": readings.peak_bytes <= cap,
        f"idle {idle // MEBIBYTE} MiB, afterwards {after // MEBIBYTE} MiB": (
            after - idle <= MOST_BYTES_OVER_IDLE
        ),
        f"/health: median {median:.1f} ms, p99 {p99:.0f} ms, slowest {slowest:.0f} ms": (
            slowest < 1000 * MOST_HEALTH_SECONDS
        ),
    }
    print(f"\n{on_disk // MEBIBYTE} MiB are left on disk after deleting everything.\n")
    for check, passed in checks.items():
        print(f"- {check}: {'passed' if passed else 'FAILED'}")
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
