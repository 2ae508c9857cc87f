"""Submits jobs while processes are killed at random, and counts what became of them."""

import argparse
import random
import shutil
import signal
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path
from threading import Event
from typing import Any, NamedTuple

import httpx

from epochal.app.jobs.reconciler import GRACE_SECONDS
from tests.programs import PostgresServer, RedisServer, running, running_postgres
from tests.service import PENGUINS, Api, Deployment, expect, line_job

Json = dict[str, Any]

LEASE_SECONDS = 3
PAUSE_SECONDS = 1, 4  # between faults
WAITING_PER_WORKER = 2


class Tally(NamedTuple):
    accepted: int
    finished: int
    lost: int
    duplicated: int
    altered: int


def tally(
    accepted: list[str], jobs: list[Json], models: list[Json], is_unaltered: Callable[[Json], bool]
) -> Tally:
    """`jobs` and `models` are all that the service has made. Each request had a name of its own."""
    published = {(model["job_id"], model["id"]) for model in models}
    own = [job for job in jobs if job["id"] in accepted]
    succeeded = [
        job
        for job in own
        if job["status"] == "succeeded" and (job["id"], job["model_id"]) in published
    ]
    finished = len(succeeded) + sum(map(_was_killed_three_times, own))
    repeats = len(jobs) - len({job["spec"]["name"] for job in jobs})
    return Tally(
        accepted=len(accepted),
        finished=finished,
        lost=len(accepted) - finished,
        duplicated=repeats + len(models) - len(succeeded),
        altered=sum(not is_unaltered(job) for job in succeeded),
    )


def _was_killed_three_times(job: Json) -> bool:
    return job["attempt"] == 3 and (job["error"] or {}).get("code") == "worker_lost"


def requests(api: Api) -> list[Json]:
    """A job that ends at once, and three kinds that last until a checkpoint or beyond."""
    table = {"dataset": api.upload(PENGUINS), "target": "species"}
    hidden = {"type": "dense", "units": 256, "activation": "relu"}
    layers = [hidden, "batch_norm", "dropout", hidden, "dense"]
    parity = [
        {"input": [n >> bit & 1 for bit in range(8)], "output": [n.bit_count() % 2]}
        for n in range(256)
    ]
    return [
        line_job(),
        table | {"network": {"layers": layers}, "training": {"epochs": 800}},
        table | {"network": {"layers": layers}, "training": {"epochs": 150, "members": 5}},
        {
            "data": parity,
            "brainjs": {"hiddenLayers": [64, 64], "iterations": 2000, "errorThresh": 1e-9},
        },
    ]


class Chaos:
    def __init__(self, deployment: Deployment, workers: int, seed: int) -> None:
        self._deployment = deployment
        self._random = random.Random(seed)
        self.api = deployment.serve(workers=0)
        self._server = self.api.process
        self.workers = [deployment.worker() for _ in range(workers)]
        self.faults: dict[str, Callable[[], None]] = {
            "worker killed": lambda: self._random.choice(self.workers).kill(),
            "worker stopped": lambda: self._random.choice(self.workers).terminate(),
            "worker frozen": self._freeze_worker,
            "API killed": lambda: self._kill([]),
            "everything killed": lambda: self._kill(self.workers),
        }
        self.caused: Counter[str] = Counter()

    def add_servers(self, postgres: PostgresServer, redis: RedisServer) -> None:
        self.faults |= {
            "Postgres restarted": lambda: self._restart(postgres),
            "Redis restarted": lambda: self._restart(redis),
            "Redis flushed": redis.client.flushall,
        }

    def strike(self) -> None:
        weights = [4 if name == "worker killed" else 1 for name in self.faults]
        [name] = self._random.choices(list(self.faults), weights)
        self.faults[name]()
        self.caused[name] += 1
        self.pause()

    def pause(self) -> None:
        """Let the jobs run a little, and replace the workers that have ended."""
        time.sleep(self._random.uniform(*PAUSE_SECONDS))
        self.workers = [
            worker if worker.poll() is None else self._deployment.worker()
            for worker in self.workers
        ]

    def _freeze_worker(self) -> None:
        worker = self._random.choice(self.workers)
        worker.send_signal(signal.SIGSTOP)
        time.sleep(LEASE_SECONDS + GRACE_SECONDS + self._random.uniform(*PAUSE_SECONDS))
        worker.send_signal(signal.SIGCONT)

    def _kill(self, others: list[Any]) -> None:
        for process in (self._server, *others):
            process.kill()
            process.wait()
        self._server = self._deployment.serve(workers=0, port=self.api.base_url.port).process

    def _restart(self, server: PostgresServer | RedisServer) -> None:
        server.stop()
        time.sleep(self._random.uniform(*PAUSE_SECONDS))
        server.start()


def submit_all(api: Api, specs: list[Json], waiting: int, is_over: Event) -> list[str]:
    """Keep so many jobs queued. A request that gets no answer is repeated under its key."""
    accepted: list[str] = []
    while len(accepted) < len(specs) and not is_over.is_set():
        spec = specs[len(accepted)]
        with suppress(httpx.TransportError):
            queued = api.get("/jobs", params={"status": "queued"})
            if queued.is_success and len(queued.json()["items"]) < waiting:
                response = api.post("/jobs", json=spec, headers={"Idempotency-Key": spec["name"]})
                if response.status_code != 503:
                    accepted.append(expect(response, 202)["id"])
                    continue
        time.sleep(0.1)
    return accepted


def everything(api: Api, path: str) -> Iterator[Json]:
    parameters = {}
    while True:
        page = expect(api.get(path, params=parameters))
        yield from page["items"]
        if not page["next"]:
            return
        parameters = {"after": page["next"]}


def _with_stored_rows(api: Api, request: Json) -> Json:
    """Inline rows would be deleted with the first job, and later jobs need them."""
    if rows := request.pop("data", None):
        request["dataset"] = expect(api.post("/datasets", json=rows), 201)["id"]
    return request


def run(chaos: Chaos, jobs: int, deadline: float) -> Tally:
    api = chaos.api
    job_ids = [api.submit(_with_stored_rows(api, each)) for each in requests(api)]
    undisturbed = [api.finish(job_id) for job_id in job_ids]
    expected = [api.result(job) for job in undisturbed]
    for job in undisturbed:
        expect(api.delete(f"/models/{job['model_id']}"), 204)
        expect(api.delete(f"/jobs/{job['id']}"), 204)
    kinds = {f"chaos-{number}": number % len(undisturbed) for number in range(jobs)}
    specs = [undisturbed[kind]["spec"] | {"name": name} for name, kind in kinds.items()]

    waiting, is_over = WAITING_PER_WORKER * len(chaos.workers), Event()
    with ThreadPoolExecutor(1) as thread:
        submitting = thread.submit(submit_all, api, specs, waiting, is_over)
        try:
            while not submitting.done() and time.monotonic() < deadline:
                chaos.strike()
        finally:
            is_over.set()
    while time.monotonic() < deadline:
        found = list(everything(api, "/jobs"))
        if all(job["finished_at"] for job in found):
            break
        chaos.pause()

    found = list(everything(api, "/jobs"))
    print("faults:", ", ".join(f"{name} {times}" for name, times in chaos.caused.most_common()))
    print(f"jobs that lost a worker: {sum(job['attempt'] > 1 for job in found)}", end=", ")
    print(f"and that lost three: {sum(map(_was_killed_three_times, found))}")
    return tally(
        submitting.result(),
        found,
        list(everything(api, "/models")),
        lambda job: api.result(job) == expected[kinds[job["spec"]["name"]]],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=200)
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--seconds", type=float, default=900, help="when to give up waiting")
    parser.add_argument("--postgres", action="store_true", help="with Redis, in place of SQLite")
    parser.add_argument("--log", type=Path, help="keep the processes' log in this file")
    options = parser.parse_args()
    deadline = time.monotonic() + options.seconds
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the processes are ended

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        settings = {"lease_seconds": LEASE_SECONDS}
        if options.postgres:
            postgres = stack.enter_context(running_postgres())
            redis = stack.enter_context(running(RedisServer(folder)))
            settings |= {"database_url": postgres.create_database(), "redis_url": redis.url}
        deployment = stack.enter_context(Deployment(folder, **settings))
        chaos = Chaos(deployment, options.workers, options.seed)
        if options.postgres:
            chaos.add_servers(postgres, redis)
        result = run(chaos, options.jobs, deadline)
        print("networks resumed from a checkpoint:", deployment.log.read_text().count("resumes"))
        if options.log:
            shutil.copy(deployment.log, options.log)
        deployment.log.write_text("")  # it is printed on leaving

    for name, number in result._asdict().items():
        print(f"{name}: {number}")
    if result.accepted < options.jobs:
        sys.exit(f"Time ran out before all {options.jobs} jobs were submitted.")
    sys.exit(bool(result.lost or result.duplicated or result.altered))


if __name__ == "__main__":
    main()
