"""What a job costs besides its steps, and how near the steps come to the machine's limit.

python -m benchmarks.costs [SECTION ...]
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.jobs import JobTimer, running_service
from benchmarks.workloads import REFERENCE, Workload
from gpu_engine import (
    Backend,
    Examples,
    Model,
    Network,
    Training,
    estimate_memory,
    train,
    usable_cores,
)
from gpu_engine.backends.cpu import jit
from gpu_engine.backends.cpu.backend import CpuBackend
from gpu_engine.backends.cpu.target import Target
from gpu_engine.graph.values import MatMul
from gpu_engine.session import TRAIN, Session

SECONDS = 1.5
ROUNDS = 3
THREADED = ["tabular", "gru", "conv"]
MEGABYTE = 10**6

_BARE_PRODUCT = """
import timeit, numpy
a = numpy.ones((2048, 2048), "float32")
print(2 * 2048**3 / min(timeit.repeat(lambda: a @ a, number=1, repeat=20)))
"""


def start_up() -> None:
    """From POST /jobs to the first step on a warm worker, as the worker's log has it."""
    print_header("Workload", "Never seen, s", "Seen before, s")
    with running_service() as (api, folder):
        JobTimer(api, REFERENCE["small"].model_copy(update={"hidden": [3], "rows": 64}), folder)
        for name, workload in REFERENCE.items():
            timer = JobTimer(api, workload, folder)
            again = statistics.median(timer.run(1).first_step_s for _ in range(5))
            print_row(name, f"{timer.first_job.first_step_s:.2f}", f"{again:.2f}")


def overheads() -> None:
    """A job's own figure for its speed, beside the bare engine's, and with validation."""
    print_header("Workload", "Job / bare engine", "With 20% validation / without")
    with running_service() as (api, folder):
        for name, workload in REFERENCE.items():
            timer = JobTimer(api, workload, folder)
            epochs, shares = timer.epochs_in(SECONDS), []
            for _ in range(ROUNDS):
                bare = engine_speed(workload, CpuBackend(usable_cores()))
                job, validated = (
                    timer.run(epochs, share).job["progress"]["samples_per_s"] for share in (0, 0.2)
                )
                shares.append((job / bare, validated / job))
            print_row(
                name, *(f"{statistics.median(each):.2f}" for each in zip(*shares, strict=True))
            )


def contention() -> None:
    """Speeds as shares of one undisturbed thread's."""
    print_header("Workload", "One core busy elsewhere", "Each of two workers")
    with running_service() as (api, folder), running_service(workers=2) as (pair, beside):
        for name in THREADED:
            workload, shares = REFERENCE[name], []
            timer, pair_timer = JobTimer(api, workload, folder), JobTimer(pair, workload, beside)
            for _ in range(ROUNDS):
                alone = engine_speed(workload, CpuBackend(1))
                with one_core_busy():
                    disturbed = timer.run(timer.epochs_in(SECONDS)).job
                request = pair_timer.request(pair_timer.epochs_in(SECONDS))
                both = [pair.finish(job) for job in [pair.submit(request), pair.submit(request)]]
                speeds = [job["progress"]["samples_per_s"] / alone for job in (disturbed, *both)]
                shares.append((speeds[0], min(speeds[1:])))
            print_row(
                name, *(f"{statistics.median(each):.2f}" for each in zip(*shares, strict=True))
            )


def memory() -> None:
    """A new worker's peak, for arrays as they are and then scaled with 20% validation."""
    print_header("Workload", "Dataset, MB", "Arena, MB", "Peak as is, MB", "Peak scaled, MB")
    for name, rows in {"small": 3_000_000, "mnist": 128_000}.items():
        workload = REFERENCE[name].model_copy(update={"rows": rows})
        model, training, examples = _parts(workload, 1)
        sizes = [examples.inputs["input"].nbytes]
        sizes.append(estimate_memory(model.network, model.inputs, model.loss, training))
        with running_service() as (api, folder):
            timer = JobTimer(api, workload, folder)
            status = Path(f"/proc/{api.items('/workers')[0]['pid']}/status")
            sizes.append(_peak_bytes(status))
            api.train(timer.request(1, validation=0.2) | {"preprocess": "auto"})
            sizes.append(_peak_bytes(status))
        print_row(name, *(f"{size / MEGABYTE:.0f}" for size in sizes))


def _peak_bytes(status: Path) -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", status.read_text())[0])


def ceiling() -> None:
    """The engine as a library. Only the matrix products' arithmetic is counted."""
    clean = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    bare = float(subprocess.check_output([sys.executable, "-c", _BARE_PRODUCT], env=clean))
    print(f"NumPy's product of two 2048 x 2048 matrices, at its best: {bare / 1e9:.0f} GFLOP/s\n")
    print_header("Workload", "Threads", "Samples/s", "GFLOP/s", "Forced to AVX2, samples/s")
    native = CpuBackend(usable_cores())
    narrow = CpuBackend(usable_cores(), Target(jit.host().triple, "haswell", "+avx2,+fma"))
    for name, workload in REFERENCE.items():
        machine = Session(*_parts(workload, 1), None, native).machine
        products = [k for k in machine.plan.routines[TRAIN].kernels if isinstance(k.core, MatMul)]
        per_sample = 2 * sum(k.operations(workload.batch) for k in products) / workload.batch
        speed, narrow_speed = (engine_speed(workload, backend) for backend in (native, narrow))
        figures = machine.thread_counts[TRAIN], speed, speed * per_sample / 1e9, narrow_speed
        print_row(name, *(f"{figure:,.0f}" for figure in figures))


def engine_speed(workload: Workload, backend: Backend) -> float:
    model, training, examples = _parts(workload, 2**30)
    timed = training.model_copy(update={"timeout_s": SECONDS})
    time.sleep(0.2)  # for the service to come to rest
    return train(model, timed, examples, backend=backend).samples_per_s


@contextmanager
def one_core_busy() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as spinner:
        try:
            yield
        finally:
            spinner.kill()


def print_header(*titles: str) -> None:
    print_row(*titles)
    print("|---" + "|---:" * (len(titles) - 1) + "|")


def print_row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


def _parts(workload: Workload, epochs: int) -> tuple[Model, Training, Examples]:
    inputs, targets = workload.data()
    network = Network.model_validate(workload.network())
    model = Model.create(network, {"input": inputs.shape[1:]}, workload.loss, seed=0)
    return model, Training(**workload.training(epochs)), Examples({"input": inputs}, targets)


def main() -> None:
    sections = {each.__name__: each for each in (start_up, overheads, contention, memory, ceiling)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", help=", ".join(sections))
    for name in parser.parse_args().sections or sections:
        print(f"\n{name}: {sections[name].__doc__}\n")
        sections[name]()


if __name__ == "__main__":
    main()
