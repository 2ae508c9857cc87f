"""Runs a workload as jobs on a real service, and times them from outside."""

import json
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.workloads import Workload
from tests.service import LOG_NAME, Api, Deployment


@contextmanager
def running_service(workers: int = 1) -> Iterator[tuple[Api, Path]]:
    """A client of a new `epochal serve`, and a folder for scratch files."""
    for variable in [name for name in os.environ if name.startswith("OPENBLAS_")]:
        del os.environ[variable]  # as the peers' script does: they can slow NumPy down
    with tempfile.TemporaryDirectory() as directory, Deployment(Path(directory)) as deployment:
        yield deployment.serve(workers), deployment.folder
        deployment.log.write_text("")  # it is printed on leaving, which only a failure needs


class Timing(NamedTuple):
    seconds: float
    """From POST /jobs until the client knows that the job has ended."""

    first_step_s: float
    job: dict[str, Any]


class JobTimer:
    def __init__(self, api: Api, workload: Workload, folder: Path) -> None:
        self._api, self._workload, self._log = api, workload, folder / LOG_NAME
        inputs, targets = workload.data()
        np.savez(folder / "data.npz", input=inputs, output=targets)
        self._dataset = api.upload(folder / "data.npz")
        self.first_job = self.run(epochs=1)
        self._epochs_per_s = 0.0

    def epochs_in(self, seconds: float) -> int:
        if not self._epochs_per_s:
            speed = self.run(epochs=10).job["progress"]["samples_per_s"]
            self._epochs_per_s = speed / self._workload.rows
        return max(2, round(seconds * self._epochs_per_s))

    def samples_per_s(self, seconds: float) -> float:
        """The extra epochs of a long job over its extra time, beside a job of one epoch."""
        extra_epochs = self.epochs_in(seconds)
        extra_s = self.run(1 + extra_epochs).seconds - self.run(1).seconds
        self._epochs_per_s = extra_epochs / extra_s
        return self._epochs_per_s * self._workload.rows

    def request(self, epochs: int, validation: float = 0) -> dict[str, Any]:
        workload = self._workload
        options = {"loss": workload.loss, "validation": validation}
        return {
            "dataset": self._dataset,
            "preprocess": "none",
            "device": "cpu",
            "network": workload.network(),
            "training": workload.training(epochs) | options,
        }

    def run(self, epochs: int, validation: float = 0) -> Timing:
        started = time.time()
        job = self._api.train(self.request(epochs, validation))
        seconds, lines = time.time() - started, self._log.read_text().splitlines()
        began = next(line for line in reversed(lines) if f"{job['id']}: training began" in line)
        first_step = datetime.fromisoformat(json.loads(began)["time"]).timestamp()
        return Timing(seconds, first_step - started, job)
