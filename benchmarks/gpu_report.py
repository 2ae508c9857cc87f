"""All that needs a real GPU, in under ten minutes: agreement, compute-sanitizer, speed, failures.

    python -m benchmarks.gpu_report [--parts agreement,speed] [WORKLOAD ...]
    python -m benchmarks.gpu_report --launches    # needs no GPU

It needs NumPy, pydantic, pybase64, llvmlite and the `cuda` extra. It prints Markdown, and exits
with 1 if a check fails. What it had no time or tool for, it says.
"""

import argparse
import json
import os
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.workloads import AWKWARD, GPU_ONLY, REFERENCE, Workload
from gpu_engine import (
    ArrayBackend,
    Backend,
    Examples,
    GpuLost,
    GpuOutOfMemory,
    Model,
    Network,
    Placement,
    Training,
    find_gpus,
    select_backend,
)
from gpu_engine.backends.choosing import CHOICE
from gpu_engine.backends.cuda.codegen import generate
from gpu_engine.backends.cuda.device import Gpu
from gpu_engine.backends.cuda.shapes import Tuning
from gpu_engine.compiler.plan import plan
from gpu_engine.session import TRAIN, Session, loss_program
from tests.gpu_engine.backends.cuda.variants import TUNINGS, CudaUnderTest, gpu_at_hand
from tests.gpu_engine.random_networks import KINDS, check_against_array

ROOT = Path(__file__).parent.parent
USUAL = REFERENCE | GPU_ONLY
WORKLOADS = USUAL | AWKWARD
PARTS = ["agreement", "sanitizer", "speed", "failures"]
# The likeliest winners first, since time may run out before the last.
FORMS = ["graph", "jax", "torch", "jax-unrolled", "jax-step", "compile-graph", "compile"]
_SANITIZER_SECONDS = 75
_PEER_SECONDS = 60
_H100_SHARED_BYTES = 227 * 1024
_LONG_RUN_EPOCHS = 100_000  # so that every schedule is worth timing
_WILD_WRITE = 'extern "C" __global__ void wild_write(float* nowhere) { *nowhere = 1; }'


@dataclass
class Report:
    options: argparse.Namespace
    deadline: float
    failed: list[str] = field(default_factory=list)

    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def check(self, name: str, attempt: Callable[[], object]) -> None:
        if self.seconds_left() <= 0:
            print(f"- {name}: not run, for lack of time")
            return
        try:
            attempt()
        except subprocess.TimeoutExpired:
            print(f"- {name}: not finished, for lack of time")
        except Exception as error:
            self.failed.append(name)
            print(f"- {name}: FAILED with {type(error).__name__}: {str(error).strip()[-2000:]}")
        else:
            print(f"- {name}: passed")

    def agreement(self) -> None:
        for seed, tuning, kind in product(range(self.options.seeds), TUNINGS, KINDS):
            backend = CudaUnderTest(TUNINGS[tuning])
            self.check(
                f"{kind} {seed}, {tuning}", partial(check_against_array, kind, seed, backend)
            )
        if not self.options.kernels_only:
            fallback = ArrayBackend(gpu_at_hand().cupy)
            for kind in KINDS:
                self.check(f"{kind}, plain CuPy", partial(check_against_array, kind, 0, fallback))

    def sanitizer(self) -> None:
        if not (program := shutil.which("compute-sanitizer")):
            print("- not run: compute-sanitizer is not on the PATH")
            return
        cases = [sys.executable, "-m", "benchmarks.gpu_report", "--parts", "agreement"]
        cases += ["--seeds", "1", "--kernels-only"]
        for tool in ("memcheck", "racecheck"):
            command = [program, "--tool", tool, "--error-exitcode", "1", *cases]
            self.check(tool, partial(self._run, command, _SANITIZER_SECONDS))

    def speed(self) -> None:
        """With TF32, as the peers have it. Both sides leave out compiling and the first epoch."""
        rows: dict[str, tuple[float, str]] = {}

        def measure(name: str) -> None:
            rows[name] = _time_ours(WORKLOADS[name], self.options.seconds)

        for name in self.options.workloads or USUAL:
            self.check(f"{name}, self-check and timing", partial(measure, name))
        peers = self._time_peers(list(rows))
        print("\n| Workload | GPU, samples/s | Schedule | First epoch, s | CPU, samples/s ", end="")
        print("| Best peer, samples/s | Its form | Ratio | Forms not timed |\n" + "|---" * 9 + "|")
        for name, (speed, cells) in rows.items():
            theirs, best = peers[name], "| |"
            if theirs:
                form = max(theirs, key=theirs.__getitem__)
                best = f"{theirs[form]:,} | {form} | {speed / theirs[form]:.1f}"
            missing = ", ".join(form for form in FORMS if form not in theirs)
            print(f"| {name} | {speed:,.0f} | {cells} | {best} | {missing} |")

    def failures(self) -> None:
        """Last of all, since it leaves this process without a GPU."""
        self.deadline = float("inf")  # these take no time
        gpu = gpu_at_hand()
        too_much = partial(_expect, GpuOutOfMemory, gpu, lambda: gpu.allocate(2**45))
        self.check("out of memory is recognised", too_much)
        self.check("training after that", partial(check_against_array, "table", 0, CudaUnderTest()))
        wild = partial(_expect, GpuLost, gpu, partial(_write_to_address_zero, gpu))
        self.check("a lasting error is recognised", wild)

    def _time_peers(self, names: list[str]) -> dict[str, dict[str, int]]:
        speeds: dict[str, dict[str, int]] = {name: {} for name in names}
        if not self.options.peers_script.exists():
            print(f"- no peer was timed: there is no {self.options.peers_script}")
            return speeds
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder) / "workloads.json"
            file.write_text(json.dumps({name: WORKLOADS[name].model_dump() for name in names}))
            script = [sys.executable, str(self.options.peers_script), "--file", str(file)]
            # With --cores it measures one form, and fails if that does.
            script += [
                "--device",
                "cuda",
                "--cores",
                "4096",
                "--seconds",
                str(self.options.seconds),
            ]
            for form, name in product(FORMS, names):
                if self.seconds_left() <= 0:
                    break
                try:
                    output = self._run([*script, "--peers", form, name], _PEER_SECONDS)
                    speeds[name][form] = json.loads(output.splitlines()[-1])["samples_per_s"]
                except (RuntimeError, subprocess.TimeoutExpired) as error:
                    print(f"- {name}, {form}:", *str(error).strip().splitlines()[-1:])
        return speeds

    def _run(self, command: list[str], seconds: float) -> str:
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, cwd=ROOT, start_new_session=True, **pipes) as process:
            try:
                output, errors = process.communicate(timeout=min(seconds, self.seconds_left()))
            except BaseException:
                os.killpg(process.pid, signal.SIGKILL)  # its children would keep the GPU busy
                raise
        if process.returncode:
            raise RuntimeError(output + errors)
        return output


def launches(workload: Workload) -> int:
    """Kernels and cuBLAS calls in a training step, under the usual schedule on an H100.

    The clock's own launch is left out: it comes once after many steps.
    """
    forward, training = _model(workload).lower(training=True), Training(**workload.training(1))
    labels = workload.loss == "cross_entropy"
    step = loss_program(forward, training, workload.rows, labels=labels, weighted=False)
    return len(generate(plan({TRAIN: step}), Tuning(), _H100_SHARED_BYTES).steps[TRAIN].full_batch)


def _model(workload: Workload) -> Model:
    shapes = {"input": tuple(workload.input)}
    return Model.create(Network(**workload.network()), shapes, workload.loss, seed=0)


def _time_ours(workload: Workload, seconds: float) -> tuple[float, str]:
    """Samples a second on the GPU, and the table's cells about it."""
    model, (inputs, targets) = _model(workload), workload.data()
    examples = Examples({"input": inputs}, targets)
    training = Training(**workload.training(_LONG_RUN_EPOCHS))

    def refuse_fallback(placement: Placement) -> None:
        if placement.warning:
            raise AssertionError(placement.warning)

    def measure(backend: Backend) -> tuple[float, float, Session]:
        random, marks = np.random.default_rng(0), [time.perf_counter()]
        session = Session(model, training, examples, None, backend)
        while len(marks) < 3 or marks[-1] - marks[1] < seconds:
            step = (len(marks) - 1) * session.steps_per_epoch
            session.runners[TRAIN].run(random.permutation(workload.rows), 0, workload.rows, step)
            marks.append(time.perf_counter())
        first, *rest = np.diff(marks)
        return workload.rows / statistics.median(rest), first, session

    speed, first, session = measure(select_backend("cuda", tf32=True, on_placement=refuse_fallback))
    on_cpu = "" if workload in GPU_ONLY.values() else f"{measure(select_backend('cpu'))[0]:,.0f}"
    return speed, f"{int(session.machine.read_state()[CHOICE])} | {first:.1f} | {on_cpu}"


def _write_to_address_zero(gpu: Gpu) -> None:
    with gpu.stream:
        gpu.compile(_WILD_WRITE, {"wild_write": 0})["wild_write"]((1,), (1,), (np.uint64(0),))
    gpu.stream.synchronize()


def _expect(failure: type[Exception], gpu: Gpu, action: Callable[[], object]) -> None:
    try:
        with gpu.in_use():
            action()
    except failure:
        return
    raise AssertionError(f"there was no {failure.__name__}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("workloads", nargs="*", help=", ".join(WORKLOADS))
    parser.add_argument("--parts", default=",".join(PARTS), help="default: %(default)s")
    parser.add_argument("--seeds", type=int, default=2, help="random networks of each kind")
    parser.add_argument("--kernels-only", action="store_true", help="leave out plain CuPy")
    parser.add_argument("--seconds", type=float, default=1, help="length of each measurement")
    parser.add_argument("--minutes", type=float, default=9, help="start nothing after so long")
    parser.add_argument("--peers-script", type=Path, default=ROOT.parent / "shared/bench/peers.py")
    parser.add_argument("--launches", action="store_true", help="only count launches, as JSON")
    options = parser.parse_args()
    parts = options.parts.split(",")
    if unknown := [*(set(parts) - set(PARTS)), *(set(options.workloads) - set(WORKLOADS))]:
        parser.error(f"unknown: {', '.join(unknown)}")
    if options.launches:
        for name in options.workloads or USUAL:
            print(json.dumps({"workload": name, "launches_per_step": launches(WORKLOADS[name])}))
        return
    if not (gpus := find_gpus()):
        sys.exit("No GPU was found. It takes an NVIDIA driver and the `cuda` extra.")

    sys.stdout.reconfigure(line_buffering=True)
    print(f"# {gpus[0].name}")
    report = Report(options, time.monotonic() + 60 * options.minutes)
    for part in (part for part in PARTS if part in parts):
        print(f"\n## {part.capitalize()}\n")
        getattr(report, part)()
    if report.failed:
        sys.exit(f"Failed: {'; '.join(report.failed)}")


if __name__ == "__main__":
    main()
