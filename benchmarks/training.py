"""Training speed through HTTP, beside the fastest form of PyTorch or JAX in the same run.

    python -m benchmarks.training [--awkward] [WORKLOAD ...]

Both sides leave out compiling and the first epoch. Ours is timed from outside: the extra epochs of
a long job, over the extra time that it takes from POST /jobs to its end, beside a one-epoch job.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.jobs import JobTimer, running_service
from benchmarks.workloads import AWKWARD, REFERENCE, Workload
from tests.service import ROOT

PEERS = ROOT.parent / "shared" / "bench" / "peers.py"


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

    print(
        "| Workload | First job, s | Epochal, samples/s | Best peer, samples/s | Its form | Ratio |"
    )
    print("|---|---:|---:|---:|---|---:|")
    with running_service() as (api, folder):
        for name in arguments.workloads or (AWKWARD if arguments.awkward else REFERENCE):
            workload = (REFERENCE | AWKWARD)[name]
            timer = JobTimer(api, workload, folder)
            # Before and after the peers, since a shared machine's speed drifts.
            speeds = [timer.samples_per_s(arguments.seconds) for _ in range(2)]
            peer = best_peer(name, workload, folder, options) if with_peers else None
            speeds += [timer.samples_per_s(arguments.seconds) for _ in range(2)]
            ours, theirs = statistics.median(speeds), "| |"
            if peer:
                form = f"{peer['peer']}, {peer['cores']} core{'s' * (peer['cores'] > 1)}"
                theirs = f"{peer['samples_per_s']:,} | {form} | {ours / peer['samples_per_s']:.1f}"
            print(
                f"| {name} | {timer.first_job.seconds:.2f} | {ours:,.0f} | {theirs} |", flush=True
            )


if __name__ == "__main__":
    main()
