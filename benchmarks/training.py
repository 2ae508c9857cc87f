"""Training speed through HTTP, beside the fastest form of PyTorch or JAX in the same run.

    python -m benchmarks.training [--awkward] [WORKLOAD ...]

Both sides leave out compiling and the first epoch. Ours is timed from outside: the extra epochs of
a long job, over the extra time that it takes from POST /jobs to its end, beside a one-epoch job.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.workloads import AWKWARD, REFERENCE, Workload
from tests.service import ROOT, Api, Deployment

PEERS = ROOT.parent / "shared" / "bench" / "peers.py"


class JobTimer:
    def __init__(self, api: Api, workload: Workload, folder: Path) -> None:
        self._api, self._workload = api, workload
        inputs, targets = workload.data()
        np.savez(folder / "data.npz", input=inputs, output=targets)
        self._dataset = api.upload(folder / "data.npz")
        self.first_job_s = self._run(epochs=1).seconds
        self._epochs_per_s = self._run(epochs=2).samples_per_s / workload.rows

    def samples_per_s(self, seconds: float) -> float:
        extra_epochs = max(2, round(seconds * self._epochs_per_s))
        extra_s = self._run(1 + extra_epochs).seconds - self._run(1).seconds
        self._epochs_per_s = extra_epochs / extra_s
        return self._epochs_per_s * self._workload.rows

    def _run(self, epochs: int) -> "Timing":
        workload = self._workload
        request = {
            "dataset": self._dataset,
            "preprocess": "none",
            "device": "cpu",
            "network": workload.network(),
            "training": workload.training(epochs) | {"loss": workload.loss, "validation": 0},
        }
        started = time.perf_counter()
        job = self._api.train(request)
        return Timing(time.perf_counter() - started, job["progress"]["samples_per_s"])


class Timing(NamedTuple):
    seconds: float
    samples_per_s: float


def best_peer(name: str, workload: Workload, folder: Path, options: list[str]) -> dict[str, Any]:
    file = folder / "workload.json"
    file.write_text(json.dumps({name: workload.model_dump()}))
    command = [sys.executable, str(PEERS), name, "--file", str(file), *options]
    lines = subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()
    return max(map(json.loads, lines), key=lambda line: line["samples_per_s"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", help=", ".join(REFERENCE | AWKWARD))
    parser.add_argument("--awkward", action="store_true", help="the set with awkward sizes")
    parser.add_argument("--seconds", type=float, default=2, help="length of each measurement")
    parser.add_argument("--peers", help="forms to run, such as torch,jax; `none` for ours alone")
    arguments = parser.parse_args()
    with_peers = arguments.peers != "none" and PEERS.exists()
    if not PEERS.exists():
        print(f"There is no {PEERS}, so only Epochal is timed.")
    options = ["--seconds", str(arguments.seconds)]
    options += ["--peers", arguments.peers] if arguments.peers else []
    for variable in [name for name in os.environ if name.startswith("OPENBLAS_")]:
        del os.environ[variable]  # as the peers' script does: they can slow NumPy down

    print(
        "| Workload | First job, s | Epochal, samples/s | Best peer, samples/s | Its form | Ratio |"
    )
    print("|---|---:|---:|---:|---|---:|")
    with tempfile.TemporaryDirectory() as directory, Deployment(Path(directory)) as deployment:
        api = deployment.serve()
        for name in arguments.workloads or (AWKWARD if arguments.awkward else REFERENCE):
            workload = (REFERENCE | AWKWARD)[name]
            timer = JobTimer(api, workload, deployment.folder)
            # Before and after the peers, since a shared machine's speed drifts.
            speeds = [timer.samples_per_s(arguments.seconds) for _ in range(2)]
            peer = best_peer(name, workload, deployment.folder, options) if with_peers else None
            speeds += [timer.samples_per_s(arguments.seconds) for _ in range(2)]
            ours, theirs = statistics.median(speeds), "| |"
            if peer:
                form = f"{peer['peer']}, {peer['cores']} core{'s' * (peer['cores'] > 1)}"
                theirs = f"{peer['samples_per_s']:,} | {form} | {ours / peer['samples_per_s']:.1f}"
            print(f"| {name} | {timer.first_job_s:.2f} | {ours:,.0f} | {theirs} |", flush=True)
        deployment.log.write_text("")  # the server's log would bury the table


if __name__ == "__main__":
    main()
